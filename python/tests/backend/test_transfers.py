import os
import threading
import time
from collections.abc import Callable
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from support import (
    DEVICE,
    LARGE,
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    needs_gpu,
    new_group,
    pattern,
    poison,
    same,
    soon,
)
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef


def isend(tensor: Tensor, tag: int = 0, group: dist.ProcessGroup | None = None) -> dist.Work:
    work = dist.isend(tensor, NEXT, group, tag)
    assert isinstance(work, dist.Work)
    return work


def irecv(tensor: Tensor, tag: int = 0, group: dist.ProcessGroup | None = None) -> dist.Work:
    work = dist.irecv(tensor, PREVIOUS, group, tag)
    assert isinstance(work, dist.Work)
    return work


def wait(*works: dist.Work) -> None:
    for work in works:
        assert work.wait() is True


def test_ring_at_every_size_in_both_orders() -> None:
    for count in 0, 2, 0, 2000, 2001, LARGE:
        first, second, mine = poison(count + 2), poison(count), pattern(count, RANK)
        wait(isend(mine), irecv(first[1:-1]))
        wait(irecv(second), isend(mine))
        same(first, torch.cat([poison(1), pattern(count, PREVIOUS), poison(1)]))
        same(second, pattern(count, PREVIOUS))


def test_blocking_calls_and_types() -> None:
    for dtype in torch.bfloat16, torch.bool, torch.int16, torch.complex64, torch.float64:
        if RANK == 0:
            dist.send(pattern(5000, 0, dtype), 2)
        elif RANK == 2:
            into = poison(5000, dtype=dtype)
            assert dist.recv(into, 0) == 0
            same(into, pattern(5000, 0, dtype))


def test_tags_groups_and_order(group: dist.ProcessGroup) -> None:
    posts = [(LARGE, 7, None), (2, 7, None), (2, 2**62, None), (2, 7, group)]
    sends = [isend(pattern(n, RANK + 10 * i), tag, g) for i, (n, tag, g) in enumerate(posts)]
    for index in 3, 2, 0, 1:
        count, tag, where = posts[index]
        into = poison(count)
        wait(irecv(into, tag, where))
        same(into, pattern(count, PREVIOUS + 10 * index))
    wait(*reversed(sends))


def test_any_source_in_a_subgroup() -> None:
    pair = new_group([1, 2])
    if RANK == 2:
        dist.send(pattern(9, RANK), 1, pair, tag=4)
    if RANK != 1:
        dist.send(pattern(9, RANK + 5), 1, tag=4)
        return
    into = poison(9)
    assert dist.recv(into, group=pair, tag=4) == 2
    same(into, pattern(9, 2))
    sources = set()
    for _ in range(2):
        sources.add(source := dist.recv(into, tag=4))
        same(into, pattern(9, source + 5))
    assert sources == {0, 2}


def test_batch_with_a_send_to_self() -> None:
    into = poison(SIZE, LARGE)
    ops = [dist.P2POp(dist.isend, pattern(LARGE, RANK + peer), peer) for peer in range(SIZE)]
    ops += [dist.P2POp(dist.irecv, into[peer], peer) for peer in range(SIZE)]
    wait(*dist.batch_isend_irecv(ops))
    same(into, torch.stack([pattern(LARGE, RANK + peer) for peer in range(SIZE)]))


def test_object_lists() -> None:
    objects = [{"shape": (2, 3)}, "x" * 100_000]
    for device in None, DEVICE:
        if RANK == 0:
            dist.send_object_list(list(objects), 1, device=device)
        elif RANK == 1:
            into = [None, None]
            dist.recv_object_list(into, 0, device=device)
            assert into == objects


def test_polling_and_futures() -> None:
    polled, promised = poison(LARGE), poison(3, 4).t()
    sends = isend(pattern(LARGE, RANK)), isend(pattern(12, RANK))
    work = irecv(polled)
    assert soon(work.is_completed)
    same(polled, pattern(LARGE, PREVIOUS))
    doubled = irecv(promised).get_future().then(lambda future: 2 * future.value()[0])
    same(doubled.wait(), 2 * pattern(12, PREVIOUS).view(4, 3))
    assert all(soon(send.is_completed) and send.is_success() for send in sends)


def test_futures_take_no_thread_each() -> None:
    into = torch.zeros(200, 1)
    futures = [irecv(row, tag).get_future() for tag, row in enumerate(into)]
    assert threading.active_count() < 20
    dist.barrier()
    wait(*[isend(torch.full((1,), float(tag)), tag) for tag in reversed(range(len(into)))])
    assert [future.wait()[0].item() for future in futures] == list(range(len(into)))


def test_a_callback_may_wait_for_another_transfers_future() -> None:
    def follow(_: object) -> Tensor:
        isend(torch.full((1,), 7.0), 2)
        return later.wait()[0]  # type: ignore[no-any-return]

    later = irecv(torch.zeros(1), 2).get_future()
    chained = irecv(torch.zeros(1), 1).get_future().then(follow)
    dist.barrier()
    wait(isend(torch.ones(1), 1))
    assert chained.wait().item() == 7


def test_a_timed_wait_leaves_the_transfer_alone() -> None:
    into = poison(4)
    work = irecv(into)
    with pytest.raises(TimeoutError, match=f"from rank {PREVIOUS}"):
        work.wait(timedelta(milliseconds=50))
    dist.barrier()
    wait(isend(pattern(4, RANK)), work, work)
    same(into, pattern(4, PREVIOUS))


def test_a_send_moves_while_its_rank_is_in_a_gloo_barrier() -> None:
    gloo = new_group(backend="gloo")
    into, work = poison(LARGE), isend(pattern(LARGE, RANK))
    if RANK != 1:
        dist.barrier(gloo)
    wait(irecv(into))
    same(into, pattern(LARGE, PREVIOUS))
    if RANK == 1:
        dist.barrier(gloo)
    wait(work)


@pytest.mark.parametrize("how", ["drop", "swap", "empty_cache"])
def test_storage_lives_until_the_send_ends_and_no_longer(how: str) -> None:
    tensor = pattern(LARGE, RANK)
    storage = StorageWeakRef(tensor.untyped_storage())
    isend(tensor)
    if how == "swap":
        tensor.data = poison(1)
    else:
        del tensor
    if how == "empty_cache":
        torch.cuda.empty_cache()
    others = [poison(LARGE) for _ in range(4)]
    time.sleep(0.15)
    assert not storage.expired()
    dist.barrier()
    wait(irecv(others[0]))
    same(others[0], pattern(LARGE, PREVIOUS))
    assert soon(storage.expired)


def test_storage_lives_until_a_dropped_receive_ends() -> None:
    tensor = poison(LARGE)
    storage = StorageWeakRef(tensor.untyped_storage())
    irecv(tensor)
    del tensor
    others = [poison(LARGE) for _ in range(4)]
    dist.barrier()
    wait(isend(pattern(LARGE, RANK)))
    assert soon(storage.expired)
    same(torch.stack(others), poison(4, LARGE))


SHAPE = (2, 3, 4, 5)
VIEWS: dict[str, Callable[[], Tensor]] = {
    "plain": lambda: poison(*SHAPE),
    "transposed": lambda: poison(5, 4, 3, 2).permute(3, 2, 1, 0),
    "sliced": lambda: poison(2, 3, 9, 10)[:, :, 1::2, ::2],
    "channels-last": lambda: poison(*SHAPE).contiguous(memory_format=torch.channels_last),
    "offset": lambda: poison(121)[1:].view(SHAPE),
    "interleaved": lambda: poison(400).as_strided(SHAPE, (150, 50, 5, 4)),
    "parameter": lambda: torch.nn.Parameter(poison(5, 4, 3, 2)).permute(3, 2, 1, 0),
    "negated": lambda: poison(*SHAPE, dtype=torch.complex64).conj().imag,
}


def test_views_arrive_with_their_values() -> None:
    expected = pattern(120, PREVIOUS).view(SHAPE)
    for source in VIEWS.values():
        for target in VIEWS.values():
            mine, into = source(), target()
            mine.detach().copy_(pattern(120, RANK).view(SHAPE))
            wait(isend(mine), irecv(into))
            same(into.detach().resolve_neg(), expected)
    into = poison(3, 5)
    wait(isend(pattern(5, RANK).expand(3, 5)), irecv(into))
    same(into, pattern(5, PREVIOUS).expand(3, 5))


def test_a_receive_leaves_the_gaps_of_a_view_alone() -> None:
    with torch.inference_mode():
        whole = poison(6, 2)
        works = isend(pattern(6, RANK)), irecv(whole[:, 1])
    wait(*works)
    same(whole, torch.stack([poison(6), pattern(6, PREVIOUS)], dim=1))


@needs_gpu
def test_the_allocator_is_the_one_that_the_job_asked_for() -> None:
    expandable = "expandable_segments" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", "")
    assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {expandable}


@needs_gpu
def test_a_wait_orders_the_stream_and_lets_the_host_go_on() -> None:
    mine, into, seen = pattern(LARGE, RANK), poison(LARGE), poison(LARGE)
    data = mine.clone()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for late in False, True:  # the first round loads the kernels, which would stall the host
            torch.cuda.synchronize()
            mine.fill_(0)
            into.fill_(0)
            torch.cuda._sleep(600_000_000 if late else 1)
            mine.copy_(data)
            wait(isend(mine), irecv(into))
            mine.fill_(0)
            seen.copy_(into)
            assert not (late and stream.query())
        same(seen, pattern(LARGE, PREVIOUS))


@needs_gpu
def test_the_host_runs_ahead_with_temporaries() -> None:
    total, into = torch.zeros(LARGE, device=DEVICE), poison(LARGE)
    for step in range(50):
        wait(isend(torch.full((LARGE,), float(step + RANK), device=DEVICE)), irecv(into))
        total += into
    same(total, torch.full_like(total, sum(range(50)) + 50 * PREVIOUS))


@needs_gpu
def test_each_replay_of_a_cuda_graph_is_a_new_message() -> None:
    mine, into, graph = pattern(5000, RANK), poison(5000), torch.cuda.CUDAGraph()
    wait(isend(mine), irecv(into))
    with torch.cuda.graph(graph):
        wait(isend(mine), irecv(into))
        time.sleep(0.15)
    for step in range(1, 4):
        mine += 1
        graph.replay()
        same(into, pattern(5000, PREVIOUS + step))


def test_destroy_finishes_what_was_waited_for(group: dist.ProcessGroup) -> None:
    into = poison(LARGE)
    if RANK == 0:
        time.sleep(0.3)
        dist.isend(pattern(LARGE, 0), 1, group)
    elif RANK == 1:
        dist.recv(into, 0, group)
    dist.destroy_process_group(group)
    same(into, pattern(LARGE, 0) if RANK == 1 else poison(LARGE))
