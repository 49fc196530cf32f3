"""Pairs of ranks that leave their group to the end of the program, each in another way.

They are forked, to share one import of PyTorch, and each ends as an interpreter does.
"""

import atexit
import os
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

import ferry

CASES = "early_handler", "exit", "exit_after_send", "plain_end"
LATE = 6  # seconds: more than sys.exit leaves a collective


def add_up(case: str) -> None:
    tensor = torch.ones(1)
    try:
        dist.all_reduce(tensor)
        outcome = f"the sum is {tensor.item():g}"
    except ferry.Error as error:
        outcome = type(error).__name__
    os.write(1, f"rank {dist.get_rank()}, {case}: {outcome}\n".encode())


def send_late(rank: int) -> None:
    tensor = torch.full((1 << 20,), 7 * (rank == 0))
    if rank == 0:
        dist.isend(tensor, 1)
        sys.exit()
    time.sleep(LATE)
    dist.recv(tensor, 0)
    os.write(1, f"rank 1, exit_after_send: got {tensor[-1].item()}\n".encode())


def run(case: str, rank: int) -> None:
    if case == "early_handler":
        atexit.register(dist.destroy_process_group)
        atexit.register(add_up, case)
    dist.init_process_group("ferry", Path(case).resolve().as_uri(), timedelta(hours=1), 2, rank)
    dist.barrier()
    if case == "exit_after_send":
        send_late(rank)
    elif case != "early_handler" and rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True)
        if case == "exit":
            sys.exit()
    elif case == "exit":
        try:
            dist.recv(torch.ones(1), 0)
        except ferry.PeerError:
            add_up(case)
    elif case == "plain_end":
        time.sleep(LATE)
        add_up(case)


def main() -> None:
    children = []
    for case in CASES:
        for rank in range(2):
            if not (child := os.fork()):
                run(case, rank)
                return
            children.append(child)
    codes = [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
    assert not any(codes), codes


if __name__ == "__main__":
    main()
