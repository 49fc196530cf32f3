"""After an error or a signal, the end of a world waits for no silent peer, and a new one starts."""

import contextlib
import os
import signal
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from types import FrameType

import pytest
import torch
import torch.distributed as dist
from support import BRIEF, ENDLESS, LARGE, RANK, meet, new_group, poison, start_world

import ferry
from ferry.torch import ProcessGroupFerry, _ending


@pytest.fixture
def other(store: dist.Store, monkeypatch: pytest.MonkeyPatch) -> Iterator[ProcessGroupFerry]:
    """A second group in a world without a deadline. Rank 0 ends both, and its peers are silent."""
    monkeypatch.setattr(_ending, "_AFTER_TROUBLE", 0.1)
    dist.destroy_process_group()
    start_world(store, timeout=ENDLESS)
    yield new_group(timeout=ENDLESS)
    assert RANK or not dist.is_initialized()
    meet(store)
    if RANK:
        dist.destroy_process_group()
    start_world(store)


@contextlib.contextmanager
def handling(number: int, handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def leave_unfinished(other: ProcessGroupFerry) -> list[dist.Work | None]:
    """Nothing is allocated behind a stream wait, where that could block."""
    tensor, small = poison(LARGE), poison(4)
    return [
        dist.isend(tensor, 1),
        dist.isend(tensor, 1, other),
        dist.all_reduce(torch.ones(4), async_op=True),
        dist.all_reduce(small, group=other, async_op=True),
    ]


def test_in_a_finally_block(other: ProcessGroupFerry) -> None:
    if RANK == 0:
        with pytest.raises(KeyError):
            try:
                leave_unfinished(other)
                raise KeyError
            finally:
                dist.destroy_process_group()


@pytest.mark.parametrize("index", [0, 2, 3])
def test_after_a_wait_was_given_up(other: ProcessGroupFerry, index: int) -> None:
    if RANK == 0:
        work = leave_unfinished(other)[index]
        with pytest.raises(ferry.PendingError):
            assert work and work.wait(BRIEF)
        dist.destroy_process_group()


def test_after_a_peer_was_lost_in_another_group(other: ProcessGroupFerry) -> None:
    doomed = new_group(timeout=ENDLESS)
    if RANK == 2:
        doomed.abort()
    if RANK == 0:
        leave_unfinished(other)
        with pytest.raises(ferry.PeerError):
            dist.recv(torch.ones(1), 2, doomed)
        dist.destroy_process_group()


@pytest.mark.parametrize("during", ["send", "all_reduce", "sleep"])
def test_in_a_signal_handler(other: ProcessGroupFerry, during: str) -> None:
    def handler(*_: object) -> None:
        dist.send(torch.ones(1), 1, tag=9)
        dist.destroy_process_group()
        raise InterruptedError

    if RANK == 1:
        assert dist.recv(torch.zeros(1), 0, tag=9) == 0
    if RANK == 0:
        other.send([torch.ones(LARGE)], 1)
        with handling(signal.SIGTERM, handler), pytest.raises(InterruptedError):
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
            if during == "send":
                dist.send(torch.ones(LARGE), 1)
            elif during == "all_reduce":
                dist.all_reduce(torch.ones(4))
            while True:
                time.sleep(0.01)


def test_a_signal_handler_may_wait_for_a_collective_at_any_moment() -> None:
    alone, sums = [new_group([rank]) for rank in range(dist.get_world_size())][RANK], []

    def handler(*_: object) -> None:
        dist.all_reduce(tensor := torch.ones(1), group=alone)
        sums.append(tensor.item())
        if len(sums) < 200:
            signal.setitimer(signal.ITIMER_REAL, 0.0002)

    with handling(signal.SIGALRM, handler):
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
        while len(sums) < 200:
            alone.allreduce([torch.ones(1)]).get_future()
    assert sums == [1] * 200


def test_a_failure_that_nobody_saw_is_raised_once(store: dist.Store) -> None:
    if RANK == 1:
        dist.send(torch.ones(2), 0)
        dist.send(torch.ones(1), 0)
    if RANK == 0:
        dist.irecv(torch.ones(1), 1)
        dist.recv(torch.ones(1), 1)
        with pytest.raises(ferry.SizeError):
            dist.destroy_process_group()
    dist.destroy_process_group()
    start_world(store)


def test_a_destroyed_group_is_freed_at_once() -> None:
    group = new_group()
    dist.barrier(group)
    watcher = weakref.ref(group)
    dist.destroy_process_group(group)
    del group
    assert watcher() is None


def test_a_group_whose_communicator_was_closed_says_so(store: dist.Store) -> None:
    world = dist.group.WORLD
    assert isinstance(world, ProcessGroupFerry)
    dist.barrier()
    world.communicator.close()
    with pytest.raises(ferry.AbortedError, match="closed"):
        dist.barrier()
    dist.destroy_process_group()
    start_world(store)
