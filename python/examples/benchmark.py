"""Times transfers, steps of 1F1B, DDP and FSDP2, and new groups, on Ferry, NCCL and Gloo.

torchrun --nproc-per-node 2 benchmark.py --device cuda --libraries nccl
torchrun --nproc-per-node 2 benchmark.py --workloads all-to-all groups

The chain is a kernel, a send, the peer's receive, a kernel and a send back. The libraries take
turns, a batch or a step at a time, and each figure is a median. Each batch's result is checked. A
step's loss is printed, to compare between the libraries. Ferry's streams wait as FERRY_WAIT says.
"""

import argparse
import contextlib
import ctypes
import inspect
import itertools
import json
import os
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, cast

import pipeline
import torch
import torch.distributed as dist
import transformer
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard

from ferry.torch import ProcessGroupFerry

SIZES = {"64 KiB": 64 << 10, "16 MiB": 16 << 20}
EXCHANGE_SIZES = {"4 KiB": 4 << 10, "1 MiB": 1 << 20}
BATCHES = 7
BATCH_SECONDS = 0.1
WARM_STEPS = 3
GPU_STEPS = 100
EXCHANGES = 50  # in a batch
GROUPS = 21
BUCKET_MIB = 4
SHARING_NCCL = 23000  # the first release whose ranks can share a GPU
RIVALS = ["nccl", "gloo"]
TIMEOUT = timedelta(seconds=60)

Hop = Callable[[Tensor], object]
Figures = dict[str, float]
Samples = Iterator[Figures]  # each `next` takes one, and must leave the device idle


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


def chain(size: int, library: str, group: dist.ProcessGroup, device: torch.device) -> Samples:
    tensor = torch.empty(size // 4, dtype=torch.int32, device=device)
    send, recv = hops(library, group, tensor)
    chain_batch(send, recv, tensor, 2)
    rounds = [min(max(int(BATCH_SECONDS / 2 / chain_batch(send, recv, tensor, 4)[0]), 4), 1000)]
    dist.broadcast_object_list(rounds)
    for _ in range(BATCHES):
        whole, host = chain_batch(send, recv, tensor, rounds[0])
        yield {"us": 1e6 * whole, "host_us": 1e6 * host}


def all_to_all(size: int, _: str, group: dist.ProcessGroup, device: torch.device) -> Samples:
    """Of a rank's `size` bytes, rank 0 gets a quarter and rank 1 the rest."""
    rank, sent = dist.get_rank(), [size // 16, 3 * size // 16]
    received = [sent[rank]] * 2
    source = torch.full((sum(sent),), rank, dtype=torch.int32, device=device)
    expected = torch.arange(2, dtype=torch.int32, device=device).repeat_interleave(sent[rank])
    for _batch in range(BATCHES):
        target = torch.full_like(expected, -1)
        start = time.perf_counter()
        for _round in range(EXCHANGES):
            dist.all_to_all_single(target, source, received, sent, group)
        seconds = time.perf_counter() - start
        if not torch.equal(target, expected):
            raise RuntimeError("the all-to-all delivered wrong data")
        yield {"us": 1e6 * seconds / EXCHANGES}


def making_groups(library: str, _group: dist.ProcessGroup, device: torch.device) -> Samples:
    """Up to the end of a first collective, since a library may connect only then."""
    for _ in range(GROUPS):
        one = torch.ones(1, device=device)
        start = time.perf_counter()
        made = new_group(library)
        dist.all_reduce(one, group=made)
        seconds = time.perf_counter() - start
        if one.item() != dist.get_world_size():
            raise RuntimeError("the new group delivered wrong data")
        dist.destroy_process_group(made)
        yield {"us": 1e6 * seconds}


def pipeline_step(library: str, group: dist.ProcessGroup, device: torch.device) -> Samples:
    """On a GPU, each of a step's 16 messages has 4 MiB."""
    steps = WARM_STEPS + (GPU_STEPS if device.type == "cuda" else BATCHES)
    config = transformer.Config(steps=steps)
    if device.type == "cuda":
        config = transformer.Config(steps, layers=2, width=512, heads=8, length=256, batch=64)
    if library == "gloo-pinned":
        group = new_group("gloo_cpu")
    losses = pipeline.train(config, device, "1f1b", group)
    for step in range(steps):
        start = time.perf_counter()
        loss = next(losses)
        synchronize(device)
        seconds = time.perf_counter() - start
        last = [0.0 if loss is None else loss.item()]
        dist.broadcast_object_list(last, src=1, device=torch.device("cpu"))
        if step >= WARM_STEPS:
            yield {"us": 1e6 * seconds, "loss": last[0]}


def replicated(model: nn.Sequential, group: dist.ProcessGroup, _device: torch.device) -> nn.Module:
    return nn.parallel.DistributedDataParallel(model, process_group=group, bucket_cap_mb=BUCKET_MIB)


def sharded(model: nn.Sequential, group: dist.ProcessGroup, device: torch.device) -> nn.Module:
    warnings.filterwarnings("ignore", ".*returned a view tensor")  # nothing changes it in place
    mesh = DeviceMesh.from_group(group, device.type)
    for module in *model, model:
        fully_shard(module, mesh=mesh)
    return model


def data_parallel_step(
    wrap: Callable[[nn.Sequential, dist.ProcessGroup, torch.device], nn.Module],
    _library: str,
    group: dist.ProcessGroup,
    device: torch.device,
) -> Samples:
    """On a GPU, the model has 48 MiB in four layers."""
    config = transformer.Config(steps=WARM_STEPS + BATCHES, layers=2)
    if device.type == "cuda":
        config = transformer.Config(WARM_STEPS + GPU_STEPS, 4, width=512, heads=8, length=256)
    model = wrap(nn.Sequential(*transformer.layers(config)).to(device), group, device)
    optimizer, rank = transformer.optimizer_for(model), dist.get_rank()
    for step, (tokens, targets) in enumerate(list(transformer.batches(config, device))):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = transformer.loss_of(model(tokens.chunk(2)[rank]), targets.chunk(2)[rank])
        torch.autograd.backward(loss)
        optimizer.step()
        issued = time.perf_counter()
        synchronize(device)
        whole, host = time.perf_counter() - start, issued - start
        if step >= WARM_STEPS:
            yield {"us": 1e6 * whole, "host_us": 1e6 * host, "loss": loss.item()}


def new_group(backend: str) -> dist.ProcessGroup:
    return cast(dist.ProcessGroup, dist.new_group(backend=backend, timeout=TIMEOUT))


class Table:
    """Prints each figure as it comes, with its ratio to Ferry's."""

    def __init__(self, output: Path | None) -> None:
        self.rows: dict[str, dict[str, Figures]] = {}
        self.output = output

    def add(self, workload: str, library: str, figures: Figures) -> None:
        row = self.rows.setdefault(workload, {})
        row[library] = figures
        if dist.get_rank() != 0:
            return
        ratio = figures["us"] / row["ferry"]["us"]
        rest = "".join(f"  {name} {value:.6g}" for name, value in figures.items() if name != "us")
        print(
            f"{workload:16} {library:12} {figures['us']:10.1f} us {ratio:7.2f} x{rest}", flush=True
        )
        if self.output:
            self.output.write_text(json.dumps(self.rows, indent=1))


Row = Callable[[str, dist.ProcessGroup, torch.device], Samples]
WORKLOADS: dict[str, dict[str, Row]] = {
    "chain": {f"chain {name}": partial(chain, size) for name, size in SIZES.items()},
    "pipeline": {"pipeline step": pipeline_step},
    "ddp": {"DDP step": partial(data_parallel_step, replicated)},
    "fsdp": {"FSDP2 step": partial(data_parallel_step, sharded)},
    "all-to-all": {f"all-to-all {n}": partial(all_to_all, s) for n, s in EXCHANGE_SIZES.items()},
    "groups": {"new group": making_groups},
}


def takes_part(library: str, workload: str, device: torch.device) -> bool:
    if device.type == "cpu":
        return library == "ferry" or workload != "fsdp"
    if library.startswith("gloo"):
        return workload == "chain" or (library, workload) == ("gloo-pinned", "pipeline")
    return workload not in ("all-to-all", "groups")


@contextlib.contextmanager
def as_without_ferry() -> Iterator[None]:
    """Ferry guards the call with which FSDP frees memory. No other library may pay for that."""
    kind: Any = torch.UntypedStorage
    guarded = kind.resize_
    kind.resize_ = inspect.unwrap(guarded)
    try:
        yield
    finally:
        kind.resize_ = guarded


def in_turns(runs: dict[str, Samples]) -> dict[str, Figures]:
    """The medians, and the last loss. Every other round is reversed, so no library always leads."""
    taken: dict[str, list[Figures]] = {library: [] for library in runs}
    for library in itertools.cycle([*runs, *reversed(runs)]):
        dist.barrier()
        with contextlib.nullcontext() if library == "ferry" else as_without_ferry():
            sample = next(runs[library], None)
        if sample is None:
            break
        taken[library].append(sample)
    return {
        library: {
            name: last if name == "loss" else statistics.median(each[name] for each in samples)
            for name, last in samples[-1].items()
        }
        for library, samples in taken.items()
    }


def measure(table: Table, workloads: list[str], libraries: list[str], device: torch.device) -> None:
    groups = {library: new_group(library.partition("-")[0]) for library in libraries}
    for workload in workloads:
        chosen = [library for library in libraries if takes_part(library, workload, device)]
        for title, row in WORKLOADS[workload].items():
            runs = {library: row(library, groups[library], device) for library in chosen}
            for library, figures in in_turns(runs).items():
                table.add(title, library, figures)
    synchronize(device)
    for group in groups.values():
        dist.destroy_process_group(group)


def choose_nccl() -> str:
    """Sets NCCL up for ranks that may share a GPU, and returns its name in the table."""
    if torch.cuda.device_count() > 1:
        return "nccl"
    version = ctypes.c_int()
    with contextlib.suppress(OSError):  # PyTorch tells only the release that it was built with
        ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(version))
    if version.value >= SHARING_NCCL:
        os.environ.update(NCCL_MULTI_RANK_GPU_ENABLE="1", NCCL_NVLS_ENABLE="0")
        return "nccl"
    # Ranks that seem to be on different hosts use sockets.
    os.environ.update(NCCL_HOSTID=f"rank{dist.get_rank()}", NCCL_NET="Socket")
    return "nccl-sockets"


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares Ferry with Gloo and NCCL on 2 ranks.")
    parser.add_argument("--output", type=Path, help="a JSON file for the figures")
    parser.add_argument(
        "--workloads",
        nargs="+",
        choices=WORKLOADS,
        default=list(WORKLOADS),
        help="all-to-all and groups run only on the CPU",
    )
    parser.add_argument(
        "--libraries",
        nargs="+",
        choices=RIVALS,
        default=RIVALS,
        help="those to compare Ferry with",
    )
    options, device = transformer.start(parser)
    if dist.get_world_size() != 2:
        parser.error("it takes 2 ranks")
    dist.Backend.register_backend("gloo_cpu", GlooThroughCpu, devices=["cpu", "cuda"])
    gloo = ["gloo"] if "gloo" in options.libraries else []
    libraries = ["ferry", *gloo]
    where = "the CPU"
    if device.type == "cuda":
        nccl = [choose_nccl()] if "nccl" in options.libraries and dist.is_nccl_available() else []
        libraries = ["ferry", *nccl, *gloo, *(f"{name}-pinned" for name in gloo)]
        shared = ", shared by both ranks" if torch.cuda.device_count() == 1 else ""
        where = torch.cuda.get_device_name() + shared
    if dist.get_rank() == 0:
        print(f"PyTorch {torch.__version__} on {where}; the chain's times are for one hop")
        world = cast(ProcessGroupFerry, dist.group.WORLD)
        print(*(line for line in world.communicator.dump().splitlines() if "Stream waits" in line))
    measure(Table(options.output), options.workloads, libraries, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
