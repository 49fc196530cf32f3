import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from support import (
    BRIEF,
    CUDA,
    ENDLESS,
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    new_group,
    pattern,
    poison,
    premul_sum,
    same,
    settle,
)

import ferry
from ferry.torch import ProcessGroupFerry


@pytest.mark.parametrize("capacity", [0, 4999, 5001])
def test_sizes_that_differ(group: dist.ProcessGroup, capacity: int) -> None:
    if RANK == 0:
        # On a GPU the receiver's group fails, which this rank may learn before its send ends.
        with contextlib.suppress(*[ferry.PeerError] * CUDA):
            work = dist.isend(pattern(5000, 0), 1, group)
            assert work and work.wait(timedelta(seconds=20))
    elif RANK == 1:
        whole = poison(capacity + 1)
        with pytest.raises(ferry.SizeError, match="20000 bytes"):
            dist.recv(whole[:-1], 0, group)
            settle(group)
        same(whole[-1:], poison(1))
    if not CUDA:
        dist.barrier(group)


def test_collectives_whose_sizes_differ(group: dist.ProcessGroup) -> None:
    with pytest.raises((ferry.SizeError, ferry.PeerError)):
        dist.all_reduce(pattern(8 + RANK, RANK), group=group)
        settle(group)


def test_uneven_gathers_whose_sizes_differ(group: dist.ProcessGroup) -> None:
    counts = [3, 1 + (RANK == 2), 4]
    with pytest.raises((ferry.SizeError, ferry.PeerError)):
        dist.all_gather([poison(count) for count in counts], pattern(counts[RANK], RANK), group)
        settle(group)


def test_a_failure_reaches_a_future(group: dist.ProcessGroup) -> None:
    with pytest.raises(RuntimeError, match=r"bytes|rank"):
        dist.all_reduce(torch.ones(8 + RANK), group=group, async_op=True).get_future().wait()


def test_the_timeout_is_the_groups() -> None:
    dist.barrier()
    hasty = new_group(timeout=timedelta(seconds=3))
    if RANK == 0:
        with pytest.raises(ferry.DeadlineError, match="tag 6 from rank 1"):
            dist.recv(poison(4), 1, hasty, tag=6)
            settle(hasty)


def _barrier(group: ProcessGroupFerry) -> None:
    group.barrier(timeout=BRIEF).wait()


def _options(group: ProcessGroupFerry) -> None:
    options = dist.AllreduceOptions()
    options.timeout = BRIEF
    group.allreduce([poison(4)], options).wait()


def _shortened(group: ProcessGroupFerry) -> None:
    group.set_timeout(BRIEF)
    dist.broadcast(poison(4), 1, group)


def _future(group: ProcessGroupFerry) -> None:
    group.set_timeout(BRIEF)
    with contextlib.suppress(RuntimeError):
        group.recv([poison(4)], 1).get_future().wait()


@pytest.mark.parametrize("call", [_barrier, _options, _shortened, _future])
def test_a_shorter_timeout_fails_only_its_group(call: Callable[[ProcessGroupFerry], None]) -> None:
    patient = new_group(timeout=ENDLESS)
    if RANK == 0:
        with pytest.raises(ferry.DeadlineError, match=r"of 0\.1 s") as caught:
            call(patient)
            settle(patient)
        assert "FERRY_TIMEOUT" not in str(caught.value)
    tensor = pattern(4, RANK)
    dist.all_reduce(tensor)
    same(tensor, SIZE * pattern(4, 1))


def test_a_call_may_wait_longer_than_its_group(group: ProcessGroupFerry) -> None:
    group.set_timeout(BRIEF)
    time.sleep(0.4 * (RANK == 1))
    assert group.barrier(timeout=ENDLESS).wait()
    group.set_timeout(ENDLESS)


def test_a_monitored_barrier_names_who_is_missing(group: ProcessGroupFerry) -> None:
    group.monitored_barrier(ENDLESS)
    if RANK == 0:
        with pytest.raises(ferry.DeadlineError, match=r"^rank 1, rank 2 did not reach"):
            group.monitored_barrier(BRIEF, wait_all_ranks=True)


def test_errors_name_the_group_and_the_ranks_of_the_world() -> None:
    pair = dist.new_group([1, 2], ENDLESS, group_desc="stages")
    if RANK == 2:
        assert isinstance(pair, ProcessGroupFerry)
        dist.send(torch.ones(2), 1, pair)
    if RANK == 1:
        assert isinstance(pair, ProcessGroupFerry)
        with pytest.raises(ferry.SizeError, match=r'from rank 2 .*group "stages"'):
            dist.recv(torch.ones(1), 2, pair)
        for work in pair.recv([torch.ones(1)], 1), pair.barrier():
            with pytest.raises(ferry.PendingError, match=r'(from rank 2 |collective).*"stages"'):
                work.wait(BRIEF)
        pair.set_timeout(BRIEF)
        with pytest.raises(ferry.DeadlineError, match=r'from rank 2 .*group "stages"'):
            dist.recv(torch.ones(1), 2, pair)


def test_a_start_names_the_missing_rank() -> None:
    with pytest.raises(ferry.BootstrapError, match="rank 1, rank 2 of 3 did not arrive"):
        ProcessGroupFerry(dist.HashStore(), 0, 3, timedelta(seconds=0.1))


def test_a_start_ignores_what_a_failed_one_left(store: dist.Store) -> None:
    shared = dist.PrefixStore("retried", store)
    if RANK == 1:
        with pytest.raises(ferry.BootstrapError):
            ProcessGroupFerry(shared, RANK, SIZE, timedelta(seconds=0.05))
    dist.barrier()
    time.sleep(0.2 * (RANK == 1))
    group, tensor = ProcessGroupFerry(shared, RANK, SIZE, timedelta(seconds=20)), torch.ones(1)
    group.allreduce([tensor]).wait()
    group.shutdown()
    assert tensor.item() == SIZE


def test_abort_from_another_thread(group: dist.ProcessGroup) -> None:
    if RANK == 0:
        threading.Timer(0.2, group.abort).start()
    with pytest.raises(ferry.AbortedError if RANK == 0 else ferry.PeerError):
        dist.recv(poison(LARGE), 0 if RANK else 1, group)
        settle(group)


@pytest.mark.parametrize("call", [dist.recv, dist.all_reduce])
def test_ctrl_c_ends_a_wait(group: dist.ProcessGroup, call: Callable[..., object]) -> None:
    if RANK == 0:
        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            call(torch.ones(4), group=group)
        signal.signal(signal.SIGINT, previous)
        group.abort()


@pytest.mark.filterwarnings("ignore:.*nested tensors is in prototype")
def test_refusals_name_their_cause_and_start_nothing() -> None:
    tensor, world = poison(SIZE), dist.group.WORLD
    assert isinstance(world, ProcessGroupFerry)
    refusals: list[tuple[Callable[[], object], str]] = [
        (lambda: dist.irecv(tensor.expand(2, SIZE), PREVIOUS), "overlap"),
        (lambda: dist.irecv(poison(8).unfold(0, 3, 2), PREVIOUS), "overlap"),
        (lambda: dist.irecv(poison(30).as_strided((3, 3), (4, 8)), PREVIOUS), "overlap"),
        (lambda: dist.irecv(tensor, PREVIOUS, tag=-1), "tag -1"),
        (lambda: dist.isend(tensor, NEXT, tag=2**63), "tag is out of range"),
        (lambda: dist.isend(tensor, SIZE), "peer is out of range"),
        (lambda: dist.isend(torch.ones(2).to_sparse(), NEXT), "sparse"),
        (lambda: dist.isend(torch.nested.nested_tensor([torch.ones(2)]), NEXT), "nested"),
        (lambda: dist.all_reduce(tensor.to_sparse(), dist.ReduceOp.MAX), "only ReduceOp.SUM"),
        (lambda: dist.all_reduce(tensor.expand(2, SIZE)), "overlap"),
        (lambda: dist.all_reduce(tensor, dist.ReduceOp.BXOR), "BXOR for torch.float32"),
        (lambda: dist.all_reduce(tensor.int(), premul_sum(0.5)), "PREMUL_SUM for torch.int32"),
        (lambda: dist.all_reduce(tensor.to(torch.float8_e5m2fnuz)), "float8_e5m2fnuz"),
        (lambda: dist.broadcast(tensor, SIZE), "root 3"),
        (lambda: dist.all_gather([tensor], tensor), "1 tensors for 3 ranks"),
        (lambda: dist.reduce_scatter(tensor, [poison(1)] * SIZE), "must have 3"),
        (lambda: dist.all_to_all_single(poison(4), poison(4)), "4 rows"),
        (lambda: dist.all_to_all_single(tensor, poison(3), [1, 1, 2]), "output_split_sizes"),
        (lambda: world.split_group([0, 0]), "not distinct"),
        (lambda: world.set_timeout(timedelta(0)), "must be positive"),
    ]
    for call, cause in refusals:
        with pytest.raises((ferry.InvalidError, ferry.UnsupportedError), match=cause):
            call()
    work = dist.isend(pattern(SIZE, RANK), NEXT)
    dist.recv(tensor, PREVIOUS)
    assert work and work.wait()
    same(tensor, pattern(SIZE, PREVIOUS))
