"""Ranks that agree on a size in bytes, and differ in the type or the shape."""

import re
import warnings
from collections.abc import Callable

import pytest
import torch
import torch.distributed as dist
from support import RANK, SIZE, new_group, pattern, poison, same, settle
from torch import Tensor

import ferry
from ferry.torch import ProcessGroupFerry, _voice

Call = Callable[[Tensor, dist.ProcessGroup], object]


def transfer(tensor: Tensor, group: dist.ProcessGroup) -> None:
    if RANK == 0:
        dist.send(tensor, 1, group)
    elif RANK == 1:
        dist.recv(tensor, 0, group)


def blocks(tensor: Tensor) -> list[Tensor]:
    return [tensor.clone() for _ in range(SIZE)]


COLLECTIVES: dict[str, Call] = {
    "broadcast": lambda x, group: dist.broadcast(x, 0, group),
    "all_gather": lambda x, group: dist.all_gather(blocks(x), x, group),
    "gather": lambda x, group: dist.gather(x, blocks(x) if RANK == 1 else None, 1, group),
    "scatter": lambda x, group: dist.scatter(x, blocks(x) if RANK == 0 else None, 0, group),
    "all_to_all": lambda x, group: dist.all_to_all_single(x, x.clone(), group=group),
}


@pytest.fixture
def checked() -> ProcessGroupFerry:
    level = dist.get_debug_level()
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    try:
        return new_group()
    finally:
        dist.set_debug_level(level)


@pytest.mark.parametrize("count", [6, 300_000])
def test_each_pair_of_types_is_warned_of_once(count: int) -> None:
    dtype = torch.float16 if RANK == 1 else torch.bfloat16
    for name, call in {"transfer": transfer, **COLLECTIVES}.items():
        _voice._warned.clear()
        fresh = new_group()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for kind in torch.int16, dtype, dtype:
                call(poison(count, dtype=kind), fresh)
                settle(fresh)
        if RANK == 1:
            assert len(caught) == 1, name
            assert re.match(r"rank [02] .*torch\.bfloat16.*torch\.float16", str(caught[0].message))


def test_the_bits_arrive_all_the_same(group: ProcessGroupFerry) -> None:
    _voice._warned.clear()
    tensor = pattern(4, RANK)
    if RANK == 1:
        with pytest.warns(RuntimeWarning, match=r"torch\.float32.*torch\.int32"):
            transfer(tensor.view(torch.int32), group)
            settle(group)
        same(tensor, pattern(4, 0))
    else:
        transfer(tensor, group)


def test_detail_refuses_collectives_on_every_rank(checked: ProcessGroupFerry) -> None:
    calls: dict[str, Call] = {"all_reduce": lambda x, group: dist.all_reduce(x, group=group)}
    calls |= COLLECTIVES
    for name, call in calls.items():
        with pytest.raises(ferry.SizeError, match=r"rank 0 has torch\.float32.*1 has torch\.int32"):
            call(poison(6, dtype=torch.int32 if RANK == 1 else torch.float32), checked)
        if name not in ("gather", "all_to_all"):
            with pytest.raises(ferry.SizeError, match=r"\(6,\).*rank 2 has .*\(3, 2\)"):
                call(poison(3, 2) if RANK == 2 else poison(6), checked)
        call(poison(6), checked)


def test_detail_pairs_each_receive_with_its_send(checked: ProcessGroupFerry) -> None:
    sent = [pattern(6, 0), pattern(6, 1).view(2, 3), pattern(6, 2, torch.int32), pattern(6, 3)]
    if RANK == 0:
        works = [checked.send([tensor], 1) for tensor in sent]
        assert all(work.wait() for work in works)
        checked.communicator.send(pattern(6, 4), 1)
    elif RANK == 1:
        into = [poison(6), poison(6), poison(6), poison(12)[::2]]
        works = [checked.recv([tensor], 0) for tensor in into[:1]]
        works += [checked.recv_anysource([into[1]]), *(checked.recv([t], 0) for t in into[2:])]
        assert works[3].wait() and works[0].wait()
        same(into[3], sent[3])
        with pytest.raises(ferry.SizeError, match=r"sent torch\.int32 .*has torch\.float32"):
            works[2].wait()
        with pytest.raises(ferry.SizeError, match=r"shape \(2, 3\), but .* shape \(6,\)"):
            works[1].wait()
        dist.recv(into[0], 0, checked)
        same(into[0], pattern(6, 4))
