import importlib
from typing import Any

import pytest
import torch
import torch.distributed as dist
from support import (
    DEVICE,
    LARGE,
    RANK,
    SIZE,
    TIMEOUT,
    needs_gpu,
    new_group,
    pattern,
    poison,
    premul_sum,
    same,
    soon,
)
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh

import ferry

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
RANKS = range(SIZE)
OPS = dist.ReduceOp


def small(rank: int, dtype: torch.dtype, count: int = 11) -> Tensor:
    """Values whose sums, products and averages are exact in every type."""
    return (3 * ((torch.arange(count) + rank * rank) % 2)).to(dtype)


def test_all_reduce_of_every_type_and_operation() -> None:
    floats = torch.float16, torch.bfloat16, torch.float32, torch.float64
    for dtype in torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64, *floats:
        everyone = torch.stack([small(rank, dtype) for rank in RANKS]).double()
        for op, expected in [
            (OPS.SUM, everyone.sum(0)),
            (OPS.PRODUCT, everyone.prod(0)),
            (OPS.MIN, everyone.amin(0)),
            (OPS.MAX, everyone.amax(0)),
            (OPS.AVG, everyone.mean(0)),
        ]:
            tensor = small(RANK, dtype).to(DEVICE)
            dist.all_reduce(tensor, op)
            same(tensor.cpu(), expected.to(dtype))


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_float8_rounds_as_pytorch_does_and_saturates(dtype: torch.dtype) -> None:
    codes = torch.arange(1 << 16)
    inputs = [(codes // n % 256).to(torch.uint8).view(dtype) for n in (1, 256, 37)]
    total = inputs[0].float() + inputs[1].float() + inputs[2].float()
    most = torch.finfo(dtype).max
    for op, exact in (OPS.SUM, total), (OPS.AVG, total / SIZE):
        tensor = inputs[RANK].to(DEVICE, copy=True)
        dist.all_reduce(tensor, op)
        expected = torch.where(exact.isinf(), exact, exact.clamp(-most, most)).to(dtype).float()
        torch.testing.assert_close(tensor.cpu().float(), expected, rtol=0, atol=0, equal_nan=True)


def test_bitwise_reductions() -> None:
    for dtype in torch.bool, torch.uint8, torch.int16, torch.uint16, torch.int64:
        limit = 2 if dtype == torch.bool else 1 << 40
        a, b, c = inputs = [(torch.arange(64) * 7919**2 >> rank) % limit for rank in RANKS]
        for op, expected in (OPS.BAND, a & b & c), (OPS.BOR, a | b | c), (OPS.BXOR, a ^ b ^ c):
            tensor = inputs[RANK].to(dtype).to(DEVICE, copy=True)
            dist.all_reduce(tensor, op)
            assert tensor.cpu().tolist() == expected.to(dtype).tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64, torch.complex64])
def test_premultiplied_sums_with_a_factor_for_each_rank(dtype: torch.dtype) -> None:
    def weighted(count: int) -> Tensor:
        return torch.stack([pattern(count, r, dtype) * (r + 0.5) for r in RANKS]).sum(0)

    weight = RANK + 0.5
    factors: list[float | Tensor] = [weight, torch.tensor([weight]), poison(1).fill_(weight)]
    for factor in factors:
        op = premul_sum(factor)
        tensor = pattern(6, RANK, dtype)
        dist.all_reduce(tensor, op)
        same(tensor, weighted(6))

        tensor = pattern(6, RANK, dtype)
        dist.reduce(tensor, 1, op)
        same(tensor, weighted(6) if RANK == 1 else pattern(6, RANK, dtype))

        for counts in [2, 2, 2], [4, 0, 2]:
            into = poison(counts[RANK], dtype=dtype)
            dist.reduce_scatter(into, list(pattern(6, RANK, dtype).split(counts)), op)
            same(into, weighted(6).split(counts)[RANK])


def test_gather_of_unequal_tensors() -> None:
    counts = [LARGE, 0, 2]
    for root in RANKS:
        blocks = [poison(count) for count in counts]
        dist.gather(pattern(counts[RANK], RANK), blocks if root == RANK else None, root)
        if root == RANK:
            same(torch.cat(blocks), torch.cat([pattern(counts[rank], rank) for rank in RANKS]))


def test_all_reduce_of_bool_complex_empty_and_large() -> None:
    flags = torch.tensor([True, RANK == 1, False], device=DEVICE)
    dist.all_reduce(flags)
    assert flags.view(torch.uint8).tolist() == [1, 1, 0]
    for count, dtype in (0, torch.float32), (5, torch.complex64), (LARGE, torch.int64):
        tensor = pattern(count, RANK, dtype)
        dist.all_reduce(tensor)
        same(tensor, SIZE * pattern(count, 1, dtype))


def test_rooted_collectives_on_views() -> None:
    for root in RANKS:
        tensor = pattern(12, RANK).view(3, 4).t()
        dist.broadcast(tensor, root)
        same(tensor, pattern(12, root).view(3, 4).t())

        tensor = pattern(12, RANK)[::2]
        dist.reduce(tensor, root, OPS.MAX)
        same(tensor, pattern(12, SIZE - 1 if root == RANK else RANK)[::2])

        columns = poison(6, SIZE)
        blocks = list(columns.unbind(1)) if root == RANK else None
        dist.gather(pattern(6, RANK), blocks, root)
        if root == RANK:
            same(columns, torch.stack([pattern(6, rank) for rank in RANKS], dim=1))
        dist.scatter(tensor, blocks, root)
        same(tensor, pattern(6, RANK))


@pytest.mark.skipif(not hasattr(dist, "gather_single"), reason="this PyTorch has no such call")
def test_gather_into_one_tensor() -> None:
    whole = poison(SIZE, 4)
    vars(dist)["gather_single"](pattern(4, RANK), whole if RANK == 1 else None, 1)
    same(whole, torch.stack([pattern(4, rank) for rank in RANKS]) if RANK == 1 else poison(SIZE, 4))


def test_all_gather_even_uneven_and_in_place() -> None:
    for counts in [4] * SIZE, [LARGE, 0, 2]:
        blocks = [poison(count) for count in counts]
        dist.all_gather(blocks, pattern(counts[RANK], RANK))
        same(torch.cat(blocks), torch.cat([pattern(counts[rank], rank) for rank in RANKS]))
    whole = poison(SIZE, LARGE)
    dist.all_gather_into_tensor(whole, whole[RANK].copy_(pattern(LARGE, RANK)))
    same(whole, torch.stack([pattern(LARGE, rank) for rank in RANKS]))


def test_reduce_scatter_even_and_uneven() -> None:
    for counts in [4] * SIZE, [5, 0, 2]:
        into = poison(counts[RANK])
        dist.reduce_scatter(into, [pattern(counts[rank], RANK + rank) for rank in RANKS])
        same(into, SIZE * pattern(counts[RANK], RANK + 1))
    into = poison(1000)
    dist.reduce_scatter_tensor(into, pattern(1000 * SIZE, RANK), OPS.AVG)
    same(into, pattern(1000 * SIZE, 1).chunk(SIZE)[RANK])


def test_all_to_all_even_and_uneven() -> None:
    into = poison(2 * SIZE)
    dist.all_to_all_single(into, pattern(2 * SIZE, RANK))
    same(into, torch.cat([pattern(2 * SIZE, rank).chunk(SIZE)[RANK] for rank in RANKS]))

    def block(sender: int, receiver: int) -> Tensor:
        rows = sender + 2 * receiver
        return pattern(2 * rows, 10 * sender + receiver).view(rows, 2)

    mine, expected = [block(RANK, r) for r in RANKS], [block(r, RANK) for r in RANKS]
    into = torch.full_like(torch.cat(expected), -1)
    dist.all_to_all_single(
        into, torch.cat(mine), [len(b) for b in expected], [len(b) for b in mine]
    )
    same(into, torch.cat(expected))
    blocks = [torch.full_like(tensor, -1) for tensor in expected]
    dist.all_to_all(blocks, mine)
    same(torch.cat(blocks), torch.cat(expected))


def test_asynchronous_calls_keep_their_order_and_their_memory() -> None:
    tensor, host = pattern(12, RANK).view(3, 4).t(), torch.ones(3)
    first = dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(pattern(LARGE, RANK), async_op=True)
    others = [poison(LARGE) for _ in range(3)]
    on_host = dist.all_reduce(host, async_op=True)
    future = dist.all_reduce(tensor, async_op=True).get_future().then(lambda f: f.value()[0] + 1)
    same(future.wait(), SIZE * SIZE * pattern(12, 1).view(3, 4).t() + 1)
    assert soon(first.is_completed)
    assert on_host.wait() and host.tolist() == [SIZE] * 3
    same(torch.stack(others), poison(3, LARGE))


def test_a_callback_may_wait_for_another_collective() -> None:
    def again(future: torch.futures.Future[list[Tensor]]) -> Any:  # noqa: ANN401
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    future = dist.all_reduce(pattern(LARGE, 0, torch.int64), async_op=True).get_future()
    same(future.then(again).wait(), SIZE * SIZE * pattern(LARGE, 0, torch.int64))


def test_objects_and_coalescing() -> None:
    everyone: list[object] = [None] * SIZE
    dist.all_gather_object(everyone, "x" * RANK)
    assert everyone == ["x" * rank for rank in RANKS]
    tensors = [pattern(3, RANK), pattern(5, RANK, torch.int32)]
    with dist.distributed_c10d._coalescing_manager():
        for tensor in tensors:
            dist.all_reduce(tensor, OPS.MIN)
    same(torch.cat(tensors), torch.cat([pattern(3, 0), pattern(5, 0)]))


def test_device_mesh_and_functional_collectives() -> None:
    functional = importlib.import_module("torch.distributed._functional_collectives")
    group = init_device_mesh(DEVICE.type, (1, SIZE)).get_group(1)
    assert dist.get_backend(group) == group.name() == "ferry"
    same(functional.all_reduce(pattern(6, RANK), "sum", group) + 0, SIZE * pattern(6, 1))
    gathered = functional.all_gather_tensor(pattern(2, RANK), 0, group)
    same(gathered + 0, torch.cat([pattern(2, rank) for rank in RANKS]))
    scattered = functional.reduce_scatter_tensor(pattern(SIZE, RANK), "max", 0, group)
    same(scattered + 0, pattern(SIZE, SIZE - 1)[RANK : RANK + 1])


def test_ddp_with_buffers_and_unused_parameters() -> None:
    model = nn.Linear(2, 1, bias=False, device=DEVICE)
    model.register_parameter("unused", nn.Parameter(poison(1)))
    model.register_buffer("rank", pattern(1, RANK))
    wrapped = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    for step in range(3):
        wrapped.zero_grad()
        wrapped(pattern(2, RANK + step)).sum().backward()
        torch.testing.assert_close(model.weight.grad, pattern(2, 1 + step)[None])
    same(model.get_buffer("rank"), pattern(1, 0))


def test_sparse_sums() -> None:
    def entries(rank: int) -> Tensor:
        """Rank 0 has none, and rank 2 has one twice."""
        rows = torch.tensor([[[], [3], [0, 3, 0]][rank]], dtype=torch.int64, device=DEVICE)
        values = pattern(2 * rows.numel(), rank).view(-1, 2)
        return torch.sparse_coo_tensor(rows, values, (5, 2), check_invariants=True)

    tensor = entries(RANK)
    dist.all_reduce(tensor)
    same(tensor.to_dense(), torch.stack([entries(rank).to_dense() for rank in RANKS]).sum(0))
    with pytest.raises(ferry.SizeError, match="rank 0 and rank 2 differ"):
        dist.all_reduce(poison(3 + (RANK == 2)).to_sparse())


def test_ddp_with_sparse_gradients() -> None:
    model = nn.Embedding(6, 2, sparse=True, device=DEVICE)
    wrapped = nn.parallel.DistributedDataParallel(model)
    for step in range(3):
        wrapped.zero_grad()
        wrapped(torch.tensor([RANK + step, 5], device=DEVICE)).sum().backward()
        uses = torch.tensor([step <= row < step + SIZE for row in range(5)] + [SIZE], device=DEVICE)
        assert model.weight.grad is not None and model.weight.grad.is_sparse
        torch.testing.assert_close(model.weight.grad.to_dense(), uses[:, None].expand(6, 2) / SIZE)


def test_a_ferry_group_beside_a_gloo_world(store: dist.Store) -> None:
    dist.destroy_process_group()
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=SIZE, timeout=TIMEOUT)
    pair = new_group([0, 2], backend="ferry")
    tensor = pattern(4, RANK)
    if RANK != 1:
        dist.all_reduce(tensor, OPS.AVG, pair)
    same(tensor, pattern(4, 1))


@needs_gpu
def test_each_replay_of_a_cuda_graph_is_a_new_collective() -> None:
    mine, total = torch.full((LARGE,), RANK, device=DEVICE), torch.zeros(SIZE * 4, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    dist.all_reduce(mine.clone())
    with torch.cuda.graph(graph):
        summed = mine.clone()
        dist.all_reduce(summed)
        work = dist.all_gather_into_tensor(total, summed[:4].float(), async_op=True)
        assert work and work.wait()
    for step in range(1, 4):
        mine += 1
        graph.replay()
        dist.all_reduce(total, OPS.MAX)
        same(total, torch.full((SIZE * 4,), float(sum(RANKS) + SIZE * step), device=DEVICE))
