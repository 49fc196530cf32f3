"""Memory that Ferry must not touch: freed storage, and a parent's group in a forked child."""

import os
import signal
import threading
import time
from collections.abc import Callable

import pytest
import torch
import torch.distributed as dist
from support import LARGE, NEXT, PREVIOUS, RANK, SIZE, new_group, pattern, poison, same
from torch import Tensor

import ferry
from ferry.torch import ProcessGroupFerry


def free(tensor: Tensor, keep: int = 0) -> Tensor:
    tensor.untyped_storage().resize_(keep)
    return tensor


def test_freed_storage_is_refused(group: ProcessGroupFerry) -> None:
    calls: list[Callable[[Tensor], object]] = [
        lambda tensor: dist.isend(tensor, NEXT),
        lambda tensor: dist.irecv(tensor, PREVIOUS),
        lambda tensor: dist.all_reduce(tensor),
        lambda tensor: dist.all_gather([tensor] * SIZE, poison(4)),
    ]
    dense = free(poison(4)), free(poison(12)[8:]), free(poison(4), 15)
    for tensor in *dense, free(poison(8)[::2], 24):
        for call in calls:
            with pytest.raises(ferry.InvalidError, match="freed or shrunk"):
                call(tensor)
    for tensor in dense:
        with pytest.raises(ferry.InvalidError, match="freed or shrunk"):
            group.communicator.isend(tensor, NEXT)


@pytest.mark.parametrize("call", ["send", "direct", "recv", "all_reduce"])
def test_storage_that_is_freed_during_a_call(group: ProcessGroupFerry, call: str) -> None:
    whole = pattern(LARGE, RANK)
    tensor = whole[8:]
    if RANK == 0:
        posts: dict[str, Callable[[], object]] = {
            "send": lambda: dist.isend(tensor, 1, group),
            "direct": lambda: group.communicator.isend(tensor, 1),
            "recv": lambda: dist.irecv(tensor, 1, group),
            "all_reduce": lambda: dist.all_reduce(tensor, group=group, async_op=True),
        }
        posts[call]()
        assert free(whole).untyped_storage().nbytes() == 0
        successor = poison(LARGE)
        dist.barrier()
        same(successor, poison(LARGE))
        return
    time.sleep(0.1)
    if call == "all_reduce":
        dist.all_reduce(tensor, group=group)
        same(tensor, SIZE * pattern(LARGE, 1)[8:])
    elif RANK == 1 and call == "recv":
        dist.send(tensor, 0, group)
    elif RANK == 1:
        dist.recv(tensor, 0, group)
        same(tensor, pattern(LARGE, 0)[8:])
    dist.barrier()


def test_a_view_that_is_freed_before_its_values_are_copied_in() -> None:
    view = poison(8)[::2]
    work = dist.irecv(view, PREVIOUS)
    dist.send(pattern(4, RANK), NEXT)
    free(view)
    with pytest.raises(ferry.InvalidError, match="freed or shrunk"):
        assert work and work.wait()


def refusals_in_a_child(calls: list[Callable[[], object]]) -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    refused = 0
    try:
        signal.alarm(60)
        for call in calls:
            try:
                call()
            except ferry.InvalidError as error:
                refused += "forked" in str(error)
        dist.destroy_process_group()
    except BaseException:
        refused = 0
    finally:
        os._exit(refused)


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
def test_a_forked_child_cannot_use_its_parents_groups(group: ProcessGroupFerry) -> None:
    into, total = torch.zeros(1), torch.ones(1)
    receive = group.recv([into], PREVIOUS)
    if RANK == 0:
        collective, waiter = group.allreduce([total]), threading.Thread(target=receive.wait)
        waiter.start()
        calls: list[Callable[[], object]] = [
            dist.barrier,
            lambda: dist.all_reduce(torch.ones(1)),
            lambda: group.send([-torch.ones(1)], NEXT),
            lambda: dist.recv(torch.ones(1), NEXT),
            group.monitored_barrier,
            new_group,
            receive.wait,
            collective.wait,
            collective.is_completed,
        ]
        assert refusals_in_a_child(calls) == len(calls)
    dist.barrier()
    (collective if RANK == 0 else group.allreduce([total])).wait()
    group.send([torch.ones(1)], NEXT).wait()
    receive.wait()
    assert (into.item(), total.item()) == (1, SIZE)
