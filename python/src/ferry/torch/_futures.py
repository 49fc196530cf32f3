"""PyTorch's futures, for results that come from a thread or from a CUDA stream."""

import collections
import contextlib
import queue
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

from .. import _core, _threads

Result = Future[list[Tensor]]


def promise(outcome: Callable[[], list[Tensor]]) -> tuple[Result, Callable[[], None]]:
    """A future, and the function that completes it with what `outcome` returns or raises.

    Future.set_exception would crash DDP, whose C++ takes the exception for the value.
    """
    trigger: Future[None] = Future()
    return trigger.then(lambda _: outcome()), lambda: trigger.set_result(None)


def after_current_stream(device: torch.device, tensors: list[Tensor]) -> Result:
    """A finished future whose users' streams wait for the work that is on the current one."""
    future: Result = Future(devices=[device])
    future.set_result(tensors)
    return future


class Finished(dist.Work):
    """A call that has nothing left to do but for what is on the current stream of a `gpu`."""

    def __init__(self, outputs: list[Tensor], gpu: torch.device | None = None) -> None:
        super().__init__()
        self._outputs, self._gpu = outputs, gpu
        self._event = torch.cuda.current_stream(gpu).record_event() if gpu else None

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._event is not None:
            torch.cuda.current_stream(self._gpu).wait_event(self._event)
        return True

    def is_completed(self) -> bool:
        return self._event is None or self._event.query()

    def source_rank(self) -> int:
        return 0

    _source_rank = source_rank

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> Result:
        self.wait()
        future: Result = Future(devices=[self._gpu] if self._gpu else None)
        future.set_result(self._outputs)
        return future


class _Watcher:
    """Polls the transfers that have a future. Completing one runs the program's callbacks, which
    may wait for another, so that is a task of its own."""

    def __init__(self) -> None:
        self._pending: collections.deque[tuple[_core.Request, Callable[[], None]]] = (
            collections.deque()
        )
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._active_at = 0.0
        self.lane = _threads.Lane(self._pending, self._sweep)

    def add(self, request: _core.Request, complete: Callable[[], None]) -> None:
        self._active_at = time.monotonic()
        self._pending.append((request, complete))
        self._bell.put(None)
        self.lane.wake()

    def _sweep(self) -> None:
        began = time.monotonic()
        while not self._bell.empty():
            self._bell.get()
        for _ in range(len(self._pending)):
            request, complete = entry = self._pending.popleft()
            if request.watch():
                self._active_at = began
                self.lane.threads.submit(complete)
            else:
                self._pending.append(entry)
        now = time.monotonic()
        if self._pending:  # it takes at most half of the time that Python's threads share
            with contextlib.suppress(queue.Empty):
                self._bell.get(timeout=max(min((now - self._active_at) / 10, 0.005), now - began))


_watcher: _Watcher | None = None


def when_ended(request: _core.Request, complete: Callable[[], None]) -> None:
    global _watcher
    if request.watch():
        complete()
        return
    if _watcher is None or _watcher.lane.threads is not _threads.shared():
        _watcher = _Watcher()
    _watcher.add(request, complete)
