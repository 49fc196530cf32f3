"""The end of the program: how it came about, and what Ferry does last."""

import atexit
import opcode
import os
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType


class _Last:
    """Python drops the arguments of its atexit handlers once it has run them all, and before it
    tears anything down. So this acts after every handler, whenever that was registered."""

    def __init__(self, calls: dict[object, Callable[[], object]]) -> None:
        self._calls, self._pid = calls, os.getpid()

    def __del__(self) -> None:
        while self._calls and os.getpid() == self._pid:
            try:
                self._calls.popitem()[1]()
            except Exception:
                traceback.print_exc()


_calls: dict[int, dict[object, Callable[[], object]]] = {}  # by process
_outermost: FrameType | None = None  # of the main thread


def call_last(key: object, call: Callable[[], object]) -> None:
    """Makes the call after the program's atexit handlers, and before those registered earlier."""
    global _outermost
    if os.getpid() not in _calls:
        atexit.register(id, _Last(_calls.setdefault(os.getpid(), {})))
        _outermost = _main_frame()
    _calls[os.getpid()][key] = call


def withdraw(key: object) -> None:
    _calls.get(os.getpid(), {}).pop(key, None)


def _main_frame() -> FrameType | None:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame and frame.f_back:
        frame = frame.f_back
    return frame


def is_crashing() -> bool:
    """Whether an uncaught exception is ending the program, which must then wait for no peer."""
    return hasattr(sys, "last_value") and not threading.main_thread().is_alive()


def was_cut_short() -> bool:
    """Whether the program has ended anywhere but at its end. That is all that sys.exit leaves."""
    frame = _outermost
    if not frame or threading.main_thread().is_alive() or frame is _main_frame():
        return False
    return not opcode.opname[frame.f_code.co_code[frame.f_lasti]].startswith("RETURN")
