"""Runs a group's collectives in the order of their calls: on a thread, or on a GPU."""

import collections
import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterable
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
from ._gpu import Gpu, poll
from ._tensors import HOST, Call, Staging, copy_all
from ._voice import Voice


class _Job:
    """A collective on the host. A signal handler may interrupt any of these calls and then wait
    for the job itself, which a Condition or a concurrent Future would not survive."""

    def __init__(
        self, staging: Staging, calls: list[Call], timeout_ms: int, after: list[torch.cuda.Event]
    ) -> None:
        self.staging, self.calls, self.timeout_ms, self.after = staging, calls, timeout_ms, after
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


class Runner:
    def __init__(self, core: _core.Comm, voice: Voice, on_gpu: Callable[[], None]) -> None:
        self._on_gpu = on_gpu  # is called before the first collective on a GPU
        self._core, self._voice = core, voice
        self._pid = os.getpid()
        self._closed = False
        self._jobs: collections.deque[_Job] = collections.deque()  # those that have not ended
        self._lane = Lane(self._jobs, self._execute_next)
        self._lane.threads.keep_spare()
        self._calling = threading.RLock()  # Ferry takes one collective at a time
        self._enqueuing = 0  # the thread that is putting one on a stream
        self._gpus: dict[int, Gpu] = {}
        self._quarantine: list[Staging] = []  # memory that a failed collective may still touch

    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def check_process(self) -> None:
        if os.getpid() != self._pid:
            raise InvalidError(
                "the process group belongs to the process that this one was forked from, and a "
                "child cannot use it"
            )

    def _check_open(self) -> None:
        self.check_process()
        if self._closed:
            raise AbortedError(self._voice.explain("the process group was destroyed or aborted"))
        if self._enqueuing == threading.get_ident():
            raise InvalidError("a signal handler cannot start a collective in the midst of another")

    def run(
        self,
        staging: Staging,
        calls: list[Call],
        outputs: list[Tensor],
        timeout_ms: int,
        posts: bool = False,
    ) -> dist.Work:
        """A `timeout_ms` of zero stands for the group's. `posts` matters only on a GPU."""
        self._check_open()
        index = staging.device
        if index == HOST:
            # Beside a graph, a stream's messages take their places only when it reaches them.
            after = self._settle([gpu for gpu in tuple(self._gpus.values()) if gpu.has_captured])
            return self._add(_Job(staging, calls, timeout_ms, after), outputs)
        if self._jobs:
            self._finish_jobs(None)
        with self._calling:
            if index not in self._gpus:
                self._on_gpu()
                self._gpus[index] = Gpu(self._core, self._voice, index)
            try:
                self._enqueuing = threading.get_ident()
                return self._gpus[index].run(staging, calls, outputs, timeout_ms, posts)
            finally:
                self._enqueuing = 0

    def barrier(self, timeout_ms: int) -> dist.Work:
        """A barrier of the hosts, which also waits for the group's collectives on CUDA tensors."""
        self._check_open()
        after = self._settle(tuple(self._gpus.values()))
        return self._add(_Job(Staging(), [(_core.BARRIER, 0, 0, 0)], timeout_ms, after), [])

    @staticmethod
    def _settle(gpus: Iterable[Gpu]) -> list[torch.cuda.Event]:
        return [event for gpu in gpus if (event := gpu.settle()) is not None]

    def _add(self, job: _Job, outputs: list[Tensor]) -> dist.Work:
        self._jobs.append(job)
        self._get_going()
        return HostCollective(self, job, outputs)

    def before_replay(self) -> None:
        for gpu in tuple(self._gpus.values()):
            if gpu.has_captured:
                self._finish_jobs(None)
            gpu.before_replay()

    def after_replay(self) -> None:
        for gpu in tuple(self._gpus.values()):
            gpu.after_replay()

    def hurry(self) -> None:
        for gpu in tuple(self._gpus.values()):
            gpu.hurry()

    def await_users(self, storage: object) -> None:
        for gpu in tuple(self._gpus.values()):
            gpu.await_users(storage)
        for job in tuple(self._jobs):
            if id(storage) in job.staging.storages:
                self._get_going()
                job.join()

    def overdue(self, seconds: float | None) -> PendingError:
        return PendingError(self._voice.overdue(seconds))

    def is_in_trouble(self) -> bool:
        """Whether a collective has failed, or this thread has left a wait for one."""
        thread = threading.get_ident()
        if any(gpu.is_given_up() for gpu in tuple(self._gpus.values())):
            return True
        return bool(self._quarantine) or any(job.waiter == thread for job in tuple(self._jobs))

    def has_loose_end(self) -> bool:
        """Whether a collective is under way that the program has not waited for."""
        return bool(self._jobs) or any(gpu.has_loose_end() for gpu in tuple(self._gpus.values()))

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
        end = math.inf if deadline is None else deadline
        events = self._settle(tuple(self._gpus.values()))
        return all(poll(event, end - time.monotonic()) for event in events)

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

    def _execute_next(self) -> None:
        job = self._jobs[0]
        try:
            for event in job.after:
                poll(event, math.inf)
            copy_all(job.staging.before)
            with self._calling:
                self._core.run_collectives(job.calls, None, job.staging.label, job.timeout_ms)
            copy_all(job.staging.after)
        except Exception as error:
            self._quarantine.append(job.staging)
            job.failure = error
        self._jobs.popleft()
        job.end()
