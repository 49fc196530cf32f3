"""How long the end of a group may wait for its peers."""

import signal
import sys
import time
import traceback

from .. import _exit

_AFTER_TROUBLE = 1.0  # seconds, for all groups together
_AFTER_EXIT = 5.0
_NEXT_GROUP = 1.0  # one that ends within this time of the last belongs to the same teardown


def _in_signal_handler() -> bool:
    handlers = {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}
    return any(frame.f_code in handlers for frame, _ in traceback.walk_stack(sys._getframe()))


def _grace(in_trouble: bool, loose_end: bool) -> float | None:
    """Many programs call sys.exit when all is well, and their last sends must still arrive."""
    error = sys.exc_info()[1]
    if in_trouble or (error and not isinstance(error, SystemExit)) or _in_signal_handler():
        return _AFTER_TROUBLE
    return _AFTER_EXIT if loose_end and (error or _exit.was_cut_short()) else None


class Teardown:
    """PyTorch ends the groups one by one, and what has hurried the first hurries the others."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._deadline: float | None = None
        self._lasts_until = 0.0

    def begin_group(self, in_trouble: bool, loose_end: bool) -> float | None:
        """The instant at which to stop waiting, or None for a program that is ending in peace."""
        now = time.monotonic()
        if self._deadline is None or now > self._lasts_until:
            grace = _grace(in_trouble, loose_end)
            self._deadline = None if grace is None else now + grace
        return self._deadline

    def end_group(self) -> None:
        self._lasts_until = time.monotonic() + _NEXT_GROUP


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0)
