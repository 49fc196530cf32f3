import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import cast

import pytest
import torch
import torch.distributed as dist
from torch import Tensor

from ferry.torch import ProcessGroupFerry

DEVICE = torch.device(os.environ["FERRY_TEST_DEVICE"])
CUDA = DEVICE.type == "cuda"
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
TIMEOUT = timedelta(seconds=float(os.environ["FERRY_TIMEOUT"]))
BRIEF = timedelta(seconds=0.1)
ENDLESS = timedelta(hours=1)  # whatever waits for this fails the whole job
LARGE = (1 << 20) + 3  # elements

needs_gpu = pytest.mark.skipif(not CUDA, reason="this job runs on the CPU")


def pattern(count: int, sender: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return (torch.arange(count, device=DEVICE) * 3 + sender + 1).to(dtype)


def poison(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.full(shape, -1, device=DEVICE).to(dtype)


def premul_sum(factor: float | Tensor) -> dist.ReduceOp:
    return cast(dist.ReduceOp, vars(dist)["_make_nccl_premul_sum"](factor))


def same(got: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def new_group(
    ranks: list[int] | None = None, backend: str = "ferry", timeout: timedelta = TIMEOUT
) -> ProcessGroupFerry:
    """What a rank outside `ranks` gets is not to be used."""
    return cast(ProcessGroupFerry, dist.new_group(ranks, timeout, backend))


def synchronize() -> None:
    if CUDA:
        torch.cuda.synchronize()


def settle(group: dist.ProcessGroup) -> None:
    """A wait on a stream returns at once, so its failure is raised by a later call."""
    assert isinstance(group, ProcessGroupFerry)
    synchronize()
    group.communicator.check()


def meet(store: dist.Store) -> None:
    """A barrier that needs no group."""
    count = store.add(f"meetings/{RANK}", 1)
    store.set(f"met/{count}/{RANK}", "")
    store.wait([f"met/{count}/{rank}" for rank in range(SIZE)])


def start_world(store: dist.Store, backend: str = "ferry", timeout: timedelta = TIMEOUT) -> None:
    """Under a new prefix, since Gloo would use the addresses that its last start has left."""
    fresh = dist.PrefixStore(f"world/{store.add(f'worlds/{RANK}', 1)}", store)
    dist.init_process_group(backend, store=fresh, rank=RANK, world_size=SIZE, timeout=timeout)


def soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()
