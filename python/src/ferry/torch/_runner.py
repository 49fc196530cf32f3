"""Runs a group's collectives in the order of their calls: on a thread, or on a CUDA stream."""

import collections
import concurrent.futures
import math
import queue
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._errors import AbortedError, PendingError
from . import _futures
from ._tensors import Staging, copy_all

Step = Callable[[int | None], None]  # makes the calls into Ferry, on the given stream
_Job = tuple[Staging, Step, "concurrent.futures.Future[None]"]


class HostCollective(dist.Work):
    def __init__(self, done: "concurrent.futures.Future[None]", outputs: list[Tensor]) -> None:
        super().__init__()
        self._done = done
        self._outputs = outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else None
        try:
            error = self._done.exception(seconds)
        except concurrent.futures.TimeoutError:
            raise PendingError(f"the collective has not ended after {seconds:g} s") from None
        if error:
            raise error
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._done.done() and self.wait()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._done.exception() if self._done.done() else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> _futures.Result:
        future, complete = _futures.promise(self.result)
        self._done.add_done_callback(lambda _: complete())
        return future


class CudaCollective(dist.Work):
    def __init__(self, core: _core.Comm, stream: torch.cuda.Stream, outputs: list[Tensor]) -> None:
        super().__init__()
        self._core = core
        self._stream = stream
        self._outputs = outputs
        self.event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            _poll(self.event, timeout.total_seconds())
            self._core.check()
        torch.cuda.current_stream(self._stream.device).wait_event(self.event)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        completed: bool = self.event.query()
        self._core.check()
        return completed

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> RuntimeError | None:
        try:
            self._core.check()
        except RuntimeError as error:
            return error
        return None

    def result(self) -> list[Tensor]:
        return self._outputs

    def get_future(self) -> _futures.Result:
        with torch.cuda.stream(self._stream):
            return _futures.after_current_stream(self._stream.device, self._outputs)


def _poll(event: torch.cuda.Event, seconds: float) -> None:
    """Event.synchronize would answer neither a timeout nor Ctrl-C."""
    start = time.monotonic()
    while not event.query():
        waited = time.monotonic() - start
        if waited > seconds:
            raise PendingError(f"the collective has not ended after {seconds:g} s")
        time.sleep(min(waited / 10, 0.01))


class Runner:
    def __init__(self, core: _core.Comm) -> None:
        self._core = core
        self._lock = threading.Lock()
        self._closed = False
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._queued = 0  # host collectives that have yet to make their last call into Ferry
        self._idle = threading.Condition(self._lock)
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        self._last_event: torch.cuda.Event | None = None
        self._foreign: collections.deque[tuple[torch.cuda.Event, list[Tensor]]] = (
            collections.deque()
        )
        self._quarantine: list[Staging] = []  # memory that a failed collective may still touch

    def run(self, staging: Staging, step: Step, outputs: list[Tensor]) -> dist.Work:
        self._catch_up()
        work = self._start(staging, step, outputs)
        self._catch_up()
        return work

    def _catch_up(self) -> None:
        """A future's callback runs on the group's thread, and may wait for a new collective."""
        while self._queued and threading.current_thread() is self._thread:
            self._execute(self._jobs.get())

    def _start(self, staging: Staging, step: Step, outputs: list[Tensor]) -> dist.Work:
        with self._lock:
            if self._closed:
                raise AbortedError("the process group was destroyed or aborted")
            if staging.tensors and staging.tensors[0].is_cuda:
                self._idle.wait_for(lambda: not self._queued)
                return self._enqueue(staging, step, outputs)
            return self._submit(staging, step, outputs)

    def barrier(self) -> dist.Work:
        """A barrier of the hosts, which also waits for the group's collectives on CUDA tensors."""
        event = self._last_event

        def step(stream: int | None) -> None:
            if event is not None:
                _poll(event, math.inf)
            self._core.check()
            self._core.barrier(stream)

        return self.run(Staging(), step, [])

    def close(self) -> None:
        """Returns once every collective has ended, which Ferry's deadline bounds."""
        with self._lock:
            self._closed = True
        self._jobs.put(None)
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()
        if self._last_event is not None:
            _poll(self._last_event, math.inf)

    def _submit(self, staging: Staging, step: Step, outputs: list[Tensor]) -> dist.Work:
        if self._thread is None:
            self._thread = threading.Thread(target=self._serve, name="ferry-group", daemon=True)
            self._thread.start()
        done: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._queued += 1
        self._jobs.put((staging, step, done))
        return HostCollective(done, outputs)

    def _serve(self) -> None:
        while self._execute(self._jobs.get()):
            pass

    def _execute(self, job: _Job | None) -> bool:
        if job is None:
            return False
        staging, step, done = job
        failure = None
        try:
            copy_all(staging.before)
            step(None)
            copy_all(staging.after)
        except Exception as error:
            self._quarantine.append(staging)
            failure = error
        with self._lock:
            self._queued -= 1
            self._idle.notify_all()
        if failure is None:
            done.set_result(None)
        else:
            done.set_exception(failure)
        return True

    def _enqueue(self, staging: Staging, step: Step, outputs: list[Tensor]) -> dist.Work:
        """The group's own stream lets a collective overlap with the caller's later kernels."""
        device = staging.tensors[0].device
        stream = self._streams.get(device)
        if stream is None:
            stream = self._streams[device] = torch.cuda.Stream(device, priority=-1)
        stream.wait_stream(torch.cuda.current_stream(device))
        with torch.cuda.device(device), torch.cuda.stream(stream):
            for tensor in staging.tensors:
                tensor.record_stream(stream)
            copy_all(staging.before)
            step(stream.cuda_stream)
            copy_all(staging.after)
            work = CudaCollective(self._core, stream, outputs)
        if not torch.cuda.is_current_stream_capturing():  # a captured event cannot be queried
            self._last_event = work.event
            self._hold_foreign(work.event, staging.tensors)
        return work

    def _hold_foreign(self, event: torch.cuda.Event, tensors: list[Tensor]) -> None:
        """record_stream protects only the memory of PyTorch's own allocator."""
        while self._foreign and self._foreign[0][0].query():
            self._foreign.popleft()
        if foreign := [tensor for tensor in tensors if not tensor.untyped_storage().resizable()]:
            self._foreign.append((event, foreign))
