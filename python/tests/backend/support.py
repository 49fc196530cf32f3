import os
import time
from collections.abc import Callable
from datetime import timedelta
from typing import cast

import pytest
import torch
import torch.distributed as dist
from torch import Tensor

DEVICE = torch.device(os.environ["FERRY_TEST_DEVICE"])
CUDA = DEVICE.type == "cuda"
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
TIMEOUT = timedelta(seconds=float(os.environ["FERRY_TIMEOUT"]))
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
) -> dist.ProcessGroup:
    """What a rank outside `ranks` gets is not to be used."""
    return cast(dist.ProcessGroup, dist.new_group(ranks, timeout, backend))


def synchronize() -> None:
    if CUDA:
        torch.cuda.synchronize()


def soon(condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)
    return condition()
