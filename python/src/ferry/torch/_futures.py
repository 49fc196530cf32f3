"""PyTorch's futures, for results that come from a thread or from a CUDA stream."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.futures import Future

Result = Future[list[Tensor]]


def promise(outcome: Callable[[], list[Tensor]]) -> tuple[Result, Callable[[], None]]:
    """A future, and the function that completes it with what `outcome` returns or raises.

    Future.set_exception would crash DDP, whose C++ takes the exception for the value.
    """
    trigger: Future[None] = Future()
    return trigger.then(lambda _: outcome()), lambda: trigger.set_result(None)


def after_current_stream(device: torch.device, tensors: list[Tensor]) -> Result:
    """A finished future whose users' streams wait for the work that is on the current one."""
    future: Result = Future(devices=[device])
    future.set_result(tensors)
    return future
