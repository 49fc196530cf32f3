"""Runs a group's collectives in the order of their calls: on a thread, or on a CUDA stream."""

import collections
import contextlib
import math
import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._errors import AbortedError, InvalidError, PendingError
from .._threads import Lane
from . import _futures
from ._dispatch import is_profiling, profiled
from ._ending import seconds_until
from ._tensors import Staging, copy_all
from ._voice import LABELS, Voice

Step = Callable[[int | None], None]  # makes the calls into Ferry, on the given stream


class _Job:
    """A collective on the host. A signal handler may interrupt any of these calls and then wait
    for the job itself, which a Condition or a concurrent Future would not survive."""

    def __init__(self, staging: Staging, step: Step, timeout_ms: int) -> None:
        self.staging, self.step, self.timeout_ms = staging, step, timeout_ms
        self.ended = False
        self.failure: Exception | None = None
        self.waiter = 0  # the last thread that began to wait for it
        self._gate = threading.Lock()
        self._gate.acquire()
        self._callbacks: collections.deque[Callable[[], None]] = collections.deque()

    def join(self, seconds: float | None = None) -> bool:
        if not self.ended and self._gate.acquire(timeout=-1 if seconds is None else seconds):
            self._gate.release()
        return self.ended

    def then(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if self.ended:
            self._call_back()

    def end(self) -> None:
        self.staging, self.ended = Staging(), True
        del self.step
        self._gate.release()
        self._call_back()

    def _call_back(self) -> None:
        while self._callbacks:
            with contextlib.suppress(IndexError):  # another thread has taken the last
                self._callbacks.popleft()()


class HostCollective(dist.Work):
    def __init__(self, runner: "Runner", job: _Job, outputs: list[Tensor]) -> None:
        super().__init__()
        self._runner, self._job, self._outputs = runner, job, outputs

    def wait(self, timeout: timedelta | None = None) -> bool:
        job, seconds = self._job, max(timeout.total_seconds(), 0) if timeout else None
        if not job.ended:
            self._runner.check_process()
            job.waiter = threading.get_ident()
            with profiled("ferry:wait") if is_profiling() else contextlib.nullcontext():
                job.join(seconds and min(seconds, threading.TIMEOUT_MAX))
        if not job.ended:
            raise self._runner.overdue(seconds)
        if job.failure:
            raise job.failure
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        if not self._job.ended:
            self._runner.check_process()
        return self._job.ended and self.wait()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        return self._job.failure if self._job.ended else None

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> _futures.Result:
        self._runner.check_process()
        future, complete = _futures.promise(self.result)
        self._job.then(complete)
        return future


class CudaCollective(dist.Work):
    def __init__(self, runner: "Runner", stream: torch.cuda.Stream, outputs: list[Tensor]) -> None:
        super().__init__()
        self._runner, self._core = runner, runner._core
        self._stream = stream
        self._outputs = outputs
        self.event = stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._runner.await_event(self.event, timeout.total_seconds())
            self._core.check()
        torch.cuda.current_stream(self._stream.device).wait_event(self.event)
        self._runner.note_wait(self.event)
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
        self._runner.note_wait(self.event)
        with torch.cuda.stream(self._stream):
            return _futures.after_current_stream(self._stream.device, self._outputs)


def _poll(event: torch.cuda.Event, seconds: float) -> bool:
    """Event.synchronize would answer neither a timeout nor Ctrl-C."""
    start = time.monotonic()
    while not event.query():
        waited = time.monotonic() - start
        if waited > seconds:
            return False
        time.sleep(min(waited / 10, 0.01))
    return True


def _label(staging: Staging) -> int:
    """A coalesced call may have several types, and then goes without."""
    types = {tensor.dtype for tensor in staging.tensors}
    return LABELS.get(types.pop(), 0) if len(types) == 1 else 0


class Runner:
    def __init__(self, core: _core.Comm, voice: Voice) -> None:
        self._core, self._voice = core, voice
        self._pid = os.getpid()
        self._closed = False
        self._jobs: collections.deque[_Job] = collections.deque()  # those that have not ended
        self._lane = Lane(self._jobs, self._execute_next)
        self._lane.threads.keep_spare()
        self._calling = threading.RLock()  # Ferry takes one collective at a time
        self._enqueuing = 0  # the thread that is putting one on a stream
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        self._last_event: torch.cuda.Event | None = None
        self._last_is_awaited = False
        self._awaited: dict[int, torch.cuda.Event] = {}  # the last that each thread has waited for
        self._foreign: collections.deque[tuple[torch.cuda.Event, list[Tensor]]] = (
            collections.deque()
        )
        self._quarantine: list[Staging] = []  # memory that a failed collective may still touch

    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise InvalidError(
                "the process group belongs to the process that this one was forked from, and a "
                "child cannot use it"
            )

    def run(
        self, staging: Staging, step: Step, outputs: list[Tensor], timeout_ms: int
    ) -> dist.Work:
        """A `timeout_ms` of zero stands for the group's."""
        self.check_process()
        if self._closed:
            raise AbortedError(self._voice.explain("the process group was destroyed or aborted"))
        if self._enqueuing == threading.get_ident():
            raise InvalidError("a signal handler cannot start a collective in the midst of another")
        if staging.tensors and staging.tensors[0].is_cuda:
            self._finish_jobs(None)
            with self._calling:
                try:
                    self._enqueuing = threading.get_ident()
                    self._set_terms(staging, timeout_ms)
                    return self._enqueue(staging, step, outputs)
                finally:
                    self._enqueuing = 0
        self._jobs.append(job := _Job(staging, step, timeout_ms))
        self._get_going()
        return HostCollective(self, job, outputs)

    def barrier(self, timeout_ms: int) -> dist.Work:
        """A barrier of the hosts, which also waits for the group's collectives on CUDA tensors."""
        event = self._last_event

        def step(stream: int | None) -> None:
            if event is not None:
                _poll(event, math.inf)
            self._core.check()
            self._core.barrier(stream)

        return self.run(Staging(), step, [], timeout_ms)

    def await_users(self, storage: object) -> None:
        """The allocator itself protects the memory of a collective on a stream."""
        for job in tuple(self._jobs):
            if any(tensor.untyped_storage() is storage for tensor in job.staging.tensors):
                self._get_going()
                job.join()

    def await_event(self, event: torch.cuda.Event, seconds: float) -> None:
        self._awaited[threading.get_ident()] = event
        if not _poll(event, seconds):
            raise self.overdue(seconds)

    def overdue(self, seconds: float | None) -> PendingError:
        return PendingError(
            self._voice.explain(f"the collective has not ended after {seconds:g} s")
        )

    def is_in_trouble(self) -> bool:
        """Whether a collective has failed, or this thread has left a wait for one."""
        thread = threading.get_ident()
        if (event := self._awaited.get(thread)) is not None and not event.query():
            return True
        return bool(self._quarantine) or any(job.waiter == thread for job in tuple(self._jobs))

    def note_wait(self, event: torch.cuda.Event) -> None:
        self._last_is_awaited |= event is self._last_event

    def has_loose_end(self) -> bool:
        """Whether a collective is under way that the program has not waited for."""
        event = None if self._last_is_awaited else self._last_event
        return bool(self._jobs) or (event is not None and not event.query())

    def close(self, deadline: float | None) -> None:
        """Returns once every collective has ended. At the deadline, it aborts them."""
        self._closed = True
        if not self._finish_all(deadline):
            self._core.abort()
            self._finish_all(None)
        self._lane.join(seconds_until(deadline))

    def _finish_all(self, deadline: float | None) -> bool:
        if not self._finish_jobs(deadline):
            return False
        seconds = math.inf if deadline is None else deadline - time.monotonic()
        return self._last_event is None or _poll(self._last_event, seconds)

    def _get_going(self) -> None:
        """A future's callback runs in the group's lane, and may wait for a new collective."""
        if not self._lane.is_current():
            self._lane.wake()
            return
        while self._jobs:
            self._execute_next()

    def _finish_jobs(self, deadline: float | None) -> bool:
        if jobs := tuple(self._jobs):
            self._get_going()
        return not jobs or jobs[-1].join(seconds_until(deadline))

    def _set_terms(self, staging: Staging, timeout_ms: int) -> None:
        self._core.set_collective_terms(_label(staging), timeout_ms)

    def _execute_next(self) -> None:
        job = self._jobs[0]
        try:
            copy_all(job.staging.before)
            with self._calling:
                self._set_terms(job.staging, job.timeout_ms)
                job.step(None)
            copy_all(job.staging.after)
        except Exception as error:
            self._quarantine.append(job.staging)
            job.failure = error
        self._jobs.popleft()
        job.end()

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
            work = CudaCollective(self, stream, outputs)
        if not torch.cuda.is_current_stream_capturing():  # a captured event cannot be queried
            self._last_event, self._last_is_awaited = work.event, False
            self._hold_foreign(work.event, staging.tensors)
        return work

    def _hold_foreign(self, event: torch.cuda.Event, tensors: list[Tensor]) -> None:
        """record_stream protects only the memory of PyTorch's own allocator."""
        while self._foreign and self._foreign[0][0].query():
            self._foreign.popleft()
        if foreign := [tensor for tensor in tensors if not tensor.untyped_storage().resizable()]:
            self._foreign.append((event, foreign))
