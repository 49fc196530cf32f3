"""Times the chain and a pipeline step on Ferry, on Gloo through the CPU, and on NCCL's sockets.

torchrun --nproc-per-node 2 benchmark.py --device cuda

The chain is a kernel, a send, the peer's receive, a kernel and a send back. Each figure is the
median of several batches, and each batch's result is checked.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import cast

import pipeline
import torch
import torch.distributed as dist
import transformer
from torch import Tensor

SIZES = {"64 KiB": 64 << 10, "16 MiB": 16 << 20}
BATCHES = 7
BATCH_SECONDS = 0.1
WARM_STEPS = 3
TIMEOUT = timedelta(seconds=60)

Hop = Callable[[Tensor], object]


class CopyBack(dist.Work):
    def __init__(self, work: dist.Work, host: Tensor, target: Tensor | None) -> None:
        super().__init__()
        self.work, self.host, self.target = work, host, target

    def wait(self, timeout: timedelta | None = None) -> bool:
        self.work.wait()
        if self.target is not None:
            self.target.detach().copy_(self.host, non_blocking=True)
        return True


class GlooThroughCpu(dist.ProcessGroup):
    """Gloo sends no CUDA tensors, so a pipeline needs this group to copy them, by pinned memory."""

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    group_name = property(lambda self: "gloo through the CPU")

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        host = host_like(tensors[0]).copy_(tensors[0].detach())
        return CopyBack(self.gloo.send([host], dstRank, tag), host, None)  # type: ignore[attr-defined]

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> dist.Work:
        host = host_like(tensors[0])
        return CopyBack(self.gloo.recv([host], srcRank, tag), host, tensors[0])  # type: ignore[attr-defined]


def host_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=tensor.is_cuda)


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def hops(library: str, group: dist.ProcessGroup, like: Tensor) -> tuple[Hop, Hop]:
    """A library's send and receive, as its user would write them."""
    peer = 1 - dist.get_rank()
    if not library.startswith("gloo") or not like.is_cuda:
        return lambda t: dist.send(t, peer, group), lambda t: dist.recv(t, peer, group)
    pinned = library == "gloo-pinned"
    host = host_like(like) if pinned else torch.empty(like.shape, dtype=like.dtype)

    def send(tensor: Tensor) -> None:
        dist.send(host.copy_(tensor) if pinned else tensor.cpu(), peer, group)

    def recv(tensor: Tensor) -> None:
        dist.recv(host, peer, group)
        tensor.copy_(host, non_blocking=pinned)

    return send, recv


def chain_batch(send: Hop, recv: Hop, tensor: Tensor, rounds: int) -> tuple[float, float]:
    """Seconds for each hop, and those of them that the host spent in its calls."""
    leads = dist.get_rank() == 0
    tensor.fill_(0 if leads else -1)
    synchronize(tensor.device)
    dist.barrier()
    start = time.perf_counter()
    for _ in range(rounds):
        if not leads:
            recv(tensor)
        tensor.add_(1)
        send(tensor)
        if leads:
            recv(tensor)
    issued = time.perf_counter()
    synchronize(tensor.device)
    end = time.perf_counter()
    if not bool((tensor == 2 * rounds).all()):
        raise RuntimeError("the chain delivered wrong data")
    return (end - start) / rounds / 2, (issued - start) / rounds / 2


def chain(library: str, group: dist.ProcessGroup, tensor: Tensor) -> dict[str, float]:
    send, recv = hops(library, group, tensor)
    chain_batch(send, recv, tensor, 2)
    rounds = [min(max(int(BATCH_SECONDS / 2 / chain_batch(send, recv, tensor, 4)[0]), 4), 1000)]
    dist.broadcast_object_list(rounds)
    times = [chain_batch(send, recv, tensor, rounds[0]) for _ in range(BATCHES)]
    whole, host = (1e6 * statistics.median(column) for column in zip(*times, strict=True))
    return {"us": whole, "host_us": host}


def pipeline_step(group: dist.ProcessGroup, device: torch.device) -> dict[str, float]:
    """On a GPU, each of a step's 16 messages has 4 MiB."""
    steps = WARM_STEPS + BATCHES
    config = transformer.Config(steps=steps)
    if device.type == "cuda":
        config = transformer.Config(steps, layers=2, width=512, heads=8, length=256, batch=64)
    ends, last = [], [0.0]
    for loss in pipeline.train(config, device, "1f1b", group):
        synchronize(device)
        ends.append(time.perf_counter())
        last = [0.0 if loss is None else loss.item()]
    dist.broadcast_object_list(last, src=1)
    spans = [ends[step] - ends[step - 1] for step in range(WARM_STEPS, steps)]
    return {"us": 1e6 * statistics.median(spans), "loss": last[0]}


def new_group(backend: str) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(backend=backend, timeout=TIMEOUT))


class Table:
    """Prints each figure as it comes, with its ratio to Ferry's."""

    def __init__(self, output: Path | None) -> None:
        self.rows: dict[str, dict[str, dict[str, float]]] = {}
        self.output = output

    def add(self, workload: str, library: str, figures: dict[str, float]) -> None:
        row = self.rows.setdefault(workload, {})
        row[library] = figures
        if dist.get_rank() != 0:
            return
        ratio = figures["us"] / row["ferry"]["us"]
        rest = "".join(f"  {name} {value:.6g}" for name, value in figures.items() if name != "us")
        print(
            f"{workload:14} {library:12} {figures['us']:10.1f} us {ratio:7.2f} x{rest}", flush=True
        )
        if self.output:
            self.output.write_text(json.dumps(self.rows, indent=1))


def measure(table: Table, library: str, device: torch.device) -> None:
    group = new_group(library.partition("-")[0])
    for name, size in SIZES.items():
        tensor = torch.empty(size // 4, dtype=torch.int32, device=device)
        table.add(f"chain {name}", library, chain(library, group, tensor))
    if library == "gloo-pinned":
        table.add("pipeline step", library, pipeline_step(new_group("gloo_cpu"), device))
    elif library != "gloo" or device.type == "cpu":
        table.add("pipeline step", library, pipeline_step(group, device))


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares Ferry with Gloo and NCCL on 2 ranks.")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    options, device = transformer.start(parser)
    if dist.get_world_size() != 2:
        parser.error("it takes 2 ranks")
    dist.Backend.register_backend("gloo_cpu", GlooThroughCpu, devices=["cpu", "cuda"])
    libraries = ["ferry", "gloo"]
    where = "the CPU"
    if device.type == "cuda":
        # Ranks that seem to be on different hosts use sockets, and may share a GPU.
        os.environ.update(NCCL_HOSTID=f"rank{dist.get_rank()}", NCCL_NET="Socket")
        libraries += (
            ["gloo-pinned", "nccl-sockets"] if dist.is_nccl_available() else ["gloo-pinned"]
        )
        shared = ", shared by both ranks" if torch.cuda.device_count() == 1 else ""
        where = torch.cuda.get_device_name() + shared
    if dist.get_rank() == 0:
        print(f"PyTorch {torch.__version__} on {where}; the chain's times are for one hop")
    table = Table(options.output)
    for library in libraries:
        measure(table, library, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
