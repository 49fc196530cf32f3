"""A group's collectives on one GPU.

A synchronous one runs on the current stream, and an asynchronous one is posted. Each still comes
after the group's earlier ones, as if all of them ran on one stream.
"""

import collections
import contextlib
import threading
import time
from collections.abc import Iterator
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor
from torch.cuda import Event, Stream

from .. import _core
from .._errors import Error, PendingError
from . import _futures
from ._tensors import Call, Staging, copy_all
from ._transfers import current_device, raw_stream
from ._voice import Voice

is_capturing = getattr(torch._C, "_cuda_isCurrentStreamCapturing", bool)
_NOTHING = contextlib.nullcontext()
_streams: dict[tuple[int, int], Stream] = {}


def current_stream(device: int) -> Stream:
    """torch.cuda.current_stream makes a new object each time, which takes several microseconds."""
    key = device, raw_stream(device)
    if (stream := _streams.get(key)) is None:
        stream = _streams[key] = torch.cuda.current_stream(device)
    return stream


def poll(event: Event, seconds: float) -> bool:
    """Event.synchronize would answer neither a timeout nor Ctrl-C."""
    start = time.monotonic()
    while not event.query():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(waited / 10, 0.01))
    return True


class _Collective(dist.Work):
    def __init__(self, gpu: "Gpu", stream: Stream, outputs: list[Tensor]) -> None:
        super().__init__()
        self._gpu, self._stream, self._outputs = gpu, stream, outputs

    def synchronize(self) -> None:
        self.wait()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> RuntimeError | None:
        try:
            self._gpu.core.check()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> _futures.Result:
        with self._gpu.aside():
            self.wait()
            return _futures.after_current_stream(self._stream.device, self._outputs)


class Enqueued(_Collective):
    """One that its stream waits for."""

    def __init__(self, gpu: "Gpu", stream: Stream, outputs: list[Tensor]) -> None:
        super().__init__(gpu, stream, outputs)
        self.event: Event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._gpu.await_event(self.event, timeout.total_seconds())
            self._gpu.core.check()
        if (stream := current_stream(self._gpu.index)) is not self._stream:
            stream.wait_event(self.event)
        return True

    def is_completed(self) -> bool:
        completed: bool = self.event.query()
        self._gpu.core.check()
        return completed


class Captured(Enqueued):
    """Its memory is held until the stream of its call waits. With record_stream instead, the
    graph's pool could reuse none of it, and torch.compile could not take the pool's state."""

    origin: Stream

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        if current_stream(self._gpu.index) is self.origin:
            self._gpu.held.pop(id(self), None)
        return True


class Posted(_Collective):
    """Whatever first waits for it, or sees its end, makes the copies that come after it."""

    request: _core.Request
    staging: Staging
    enqueued = False  # some stream waits for it
    awaited = False  # because the program has asked
    _copied: Event | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        gpu = self._gpu
        if gpu.index != current_device():  # a default stream's handle names no GPU
            with torch.cuda.device(gpu.index):
                return self.wait(timeout)
        if timeout:
            self.request.wait(timeout.total_seconds())
        with gpu.lock:
            self.awaited = True
            self.precede(stream := current_stream(gpu.index))
            if stream is self._stream:
                gpu.forget(self)
        return True

    def is_completed(self) -> bool:
        if not self.request.test():
            return False
        with self._gpu.lock:
            self._copy_back()
        return self._copied is None or self._copied.query()

    def precede(self, stream: Stream) -> None:
        """Makes `stream`, which is the current one, wait. It gets the NaNs of a failure too."""
        self.enqueued = True
        staging = self.staging
        releases = stream is self._stream and bool(staging.tensors) and not staging.is_foreign()
        if releases:
            staging.record_stream(stream)
        try:
            self.request.enqueue_wait(raw_stream(self._gpu.index), releases)
        finally:
            if self._copied is not None:
                stream.wait_event(self._copied)
            self._copy_back()

    def _copy_back(self) -> None:
        staging = self.staging
        if staging.after:
            copies, staging.after = staging.after, []
            staging.record_stream(stream := current_stream(self._gpu.index))
            copy_all(copies)
            self._copied = stream.record_event()

    @property
    def copies_back(self) -> bool:
        return bool(self.staging.after) or self._copied is not None


class Gpu:
    def __init__(self, core: _core.Comm, voice: Voice, index: int) -> None:
        self.core, self._voice, self.index = core, voice, index
        self.lock = threading.RLock()
        self.has_captured = False
        self._own = Stream(index, priority=-1)  # for captures, and to wait on nobody's behalf
        self._last: tuple[Stream, Event] | None = None  # behind all but the posted ones since
        self._last_request: _core.Request | None = None  # of those
        # The posted ones that may still be running beside the stream of their post, oldest first.
        self._open: collections.OrderedDict[int, Posted] = collections.OrderedDict()
        self._users: dict[int, Posted] = {}  # the last of them for each storage
        self._foreign: collections.deque[tuple[Event, Staging]] = collections.deque()
        self.held: dict[int, tuple[Captured, Staging]] = {}  # at most until the capture has ended
        self._awaited: dict[int, Event] = {}  # the last that each thread has waited for

    # ---- Starting a collective ----

    def run(
        self, staging: Staging, calls: list[Call], outputs: list[Tensor], timeout: int, posts: bool
    ) -> dist.Work:
        if self.index != current_device():
            with torch.cuda.device(self.index):
                return self.run(staging, calls, outputs, timeout, posts)
        stream = current_stream(self.index)
        with self.lock:
            if is_capturing():
                return self._capture(stream, staging, calls, outputs, timeout)
            self.held.clear()
            if posts:
                return self._post(stream, staging, calls, outputs, timeout)
            self._follow_all(stream)
            staging.record_stream(stream)
            self._enqueue(staging, calls, timeout)
            work = Enqueued(self, stream, outputs)
            self._last, self._last_request = (stream, work.event), None
            while self._foreign and self._foreign[0][0].query():
                self._foreign.popleft()
            if staging.is_foreign():
                self._foreign.append((work.event, staging))
            return work

    def _enqueue(self, staging: Staging, calls: list[Call], timeout: int) -> None:
        copy_all(staging.before)
        self.core.run_collectives(calls, raw_stream(self.index), staging.label, timeout)
        copy_all(staging.after)

    def _capture(
        self,
        stream: Stream,
        staging: Staging,
        calls: list[Call],
        outputs: list[Tensor],
        timeout: int,
    ) -> Captured:
        self.has_captured = True
        self._own.wait_stream(stream)
        with self.aside() as own:
            self._enqueue(staging, calls, timeout)
            work = Captured(self, own, outputs)
        work.origin = stream
        self.held[id(work)] = work, staging
        return work

    def _post(
        self,
        stream: Stream,
        staging: Staging,
        calls: list[Call],
        outputs: list[Tensor],
        timeout: int,
    ) -> Posted:
        self._forget_ended()
        self._follow_last(stream)
        for key in staging.storages:
            # Ferry keeps the posted ones in order, but not the copies around them.
            if (earlier := self._users.get(key)) and (staging.before or earlier.copies_back):
                earlier.precede(stream)
        copy_all(staging.before)
        work = Posted(self, stream, outputs)
        work.staging = staging
        work.request = self._last_request = self.core.post_collectives(
            calls, raw_stream(self.index), staging.label, timeout, staging.tensors
        )
        self._open[id(work)] = work
        for key in staging.storages:
            self._users[key] = work
        return work

    # ---- Keeping the order ----

    @contextlib.contextmanager
    def aside(self) -> Iterator[Stream]:
        """Makes the group's own stream the current one, and so its GPU too."""
        before = current_stream(self.index)
        with _NOTHING if self.index == current_device() else torch.cuda.device(self.index):
            torch.cuda.set_stream(self._own)
            try:
                yield current_stream(self.index)
            finally:
                torch.cuda.set_stream(before)

    def forget(self, work: Posted) -> None:
        self._open.pop(id(work), None)
        for key in work.staging.storages:
            if self._users.get(key) is work:
                del self._users[key]
        work.staging = Staging()

    def _forget_ended(self) -> None:
        """A failure is the group's, and the post that comes next raises it."""
        with contextlib.suppress(Error):
            while self._open and (work := next(iter(self._open.values()))).is_completed():
                self.forget(work)

    def _follow_last(self, stream: Stream) -> None:
        if self._last and self._last[0] is not stream:
            stream.wait_event(self._last[1])

    def _follow_all(self, stream: Stream) -> None:
        """The caller then puts `_last` on that stream, which is the current one."""
        self._follow_last(stream)
        if self._last_request is None:
            return
        for work in tuple(self._open.values()):
            with contextlib.suppress(Error):
                work.precede(stream)
            self.forget(work)
        with contextlib.suppress(Error):
            self._last_request.enqueue_wait(raw_stream(self.index), False)

    def _mark(self, stream: Stream) -> None:
        self._last, self._last_request = (stream, stream.record_event()), None

    def hurry(self) -> None:
        """Gives the GPU all that is left of the posted collectives."""
        if not self._open or is_capturing():
            return
        with self.lock, self.aside() as own:
            for work in tuple(self._open.values()):
                if not work.enqueued:
                    with contextlib.suppress(Error):
                        work.precede(own)

    def settle(self) -> Event | None:
        """An event behind all of the collectives so far."""
        if self._last_request is not None and not is_capturing():
            with self.lock, self.aside() as own:
                self._follow_all(own)
                self._mark(own)
        return self._last and self._last[1]

    def before_replay(self) -> None:
        """The graph may have collectives of the group, and then counts as a synchronous one."""
        if not self.has_captured or self.index != current_device():
            self.hurry()
            return
        with self.lock:
            self.held.clear()
            self._follow_all(current_stream(self.index))

    def after_replay(self) -> None:
        if self.has_captured and self.index == current_device():
            with self.lock:
                self._mark(current_stream(self.index))

    # ---- Waiting on the host ----

    def await_users(self, storage: object) -> None:
        """The allocator itself protects the memory that a stream of PyTorch's waits for."""
        if work := self._users.get(id(storage)):
            work.request.finish()
            work.is_completed()

    def await_event(self, event: Event, seconds: float) -> None:
        self._awaited[threading.get_ident()] = event
        if not poll(event, seconds):
            raise PendingError(self._voice.overdue(seconds))

    def is_given_up(self) -> bool:
        event = self._awaited.get(threading.get_ident())
        return event is not None and not event.query()

    def has_loose_end(self) -> bool:
        with contextlib.suppress(Error):
            return any(not w.awaited and not w.request.test() for w in tuple(self._open.values()))
        return False
