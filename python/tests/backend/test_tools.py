"""What PyTorch builds around a backend: checkpoints, tools that watch, and tensors without data."""

import inspect
import pickle
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from support import (
    DEVICE,
    NEXT,
    PREVIOUS,
    RANK,
    SIZE,
    TIMEOUT,
    pattern,
    poison,
    same,
    soon,
)
from torch._C import _distributed_c10d as c10d
from torch._subclasses import FakeTensorMode
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.debug import CommDebugMode
from torch.fx.experimental.proxy_tensor import make_fx

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
needs_dispatcher = pytest.mark.skipif(
    not hasattr(c10d, "FlightRecorderHook"),
    reason="this PyTorch's dispatcher cannot reach a backend in Python",
)


def test_an_asynchronous_checkpoint() -> None:
    folder, loaded = Path("checkpoint"), {f"w{RANK}": poison(8)}
    saving: Any = dcp.async_save({f"w{RANK}": pattern(8, RANK)}, checkpoint_id=folder)
    saving.result()
    dcp.load(loaded, checkpoint_id=folder)
    same(loaded[f"w{RANK}"], pattern(8, RANK))


def test_loading_a_sharded_model_from_rank_0() -> None:
    model: Any = torch.nn.Linear(2, 6, bias=False, device=DEVICE)
    fully_shard(model, mesh=init_device_mesh(DEVICE.type, (SIZE,)))
    whole: dict[str, Any] = {} if RANK else {"weight": pattern(12, 0).view(6, 2).cpu()}
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(model, whole, options=options)
    same(model.weight.full_tensor().detach(), pattern(12, 0).view(6, 2))


@pytest.mark.skipif(
    "_device_types" not in inspect.getsource(dist.monitored_barrier),
    reason="this PyTorch allows the call only on Gloo",
)
def test_monitored_barrier(store: dist.Store) -> None:
    store.add("before the monitored barrier", 1)
    dist.monitored_barrier(timeout=TIMEOUT)
    assert store.add("before the monitored barrier", 0) == SIZE


def exchange(group: dist.ProcessGroup | None = None, tag: int = 0) -> None:
    tensor, into, whole = pattern(4, RANK), poison(4), poison(4 * SIZE)
    sent = dist.isend(pattern(4, RANK), NEXT, group, tag)
    assert dist.recv(into, group=group, tag=tag) == PREVIOUS and sent and sent.wait()
    work = dist.all_reduce(tensor, dist.ReduceOp.MAX, group, async_op=True)
    assert work and soon(work.is_completed) and work.wait()
    dist.all_gather_into_tensor(whole, into, group)
    dist.barrier(group)
    same(tensor, pattern(4, SIZE - 1))
    same(whole, torch.cat([pattern(4, (rank - 1) % SIZE) for rank in range(SIZE)]))


def test_the_profiler_sees_calls_and_their_shapes() -> None:
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, record_shapes=True) as trace:
        exchange()
    shapes = {event.name: event.input_shapes for event in trace.events() or ()}
    assert shapes["ferry:allreduce"] == shapes["ferry:send"] == [[4]]
    assert {"ferry:recv_anysource", "ferry:all_gather_single", "ferry:barrier"} <= set(shapes)


@needs_dispatcher
def test_comm_debug_mode_counts_collectives() -> None:
    with CommDebugMode() as mode:
        exchange()
        exchange(tag=2**40)
        with pytest.raises(NotImplementedError, match="BXOR"):
            dist.all_reduce(poison(4), dist.ReduceOp.BXOR)
    counts = mode.get_comm_counts()
    assert counts == {torch.ops.c10d.allreduce_: 2, torch.ops.c10d._allgather_base_: 2}


@needs_dispatcher
def test_a_traced_graph_repeats_its_collective() -> None:
    def doubled_sum(tensor: torch.Tensor) -> torch.Tensor:
        dist.all_reduce(tensor)
        return 2 * tensor

    graph = make_fx(doubled_sum)(poison(4))
    same(graph(pattern(4, RANK)), 2 * SIZE * pattern(4, 1))


@needs_dispatcher
def test_the_flight_recorder_has_the_calls(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("TORCH_FR_BUFFER_SIZE", "100")
    group = dist.new_group(timeout=TIMEOUT, group_desc="recorded")
    assert isinstance(group, dist.ProcessGroup)
    exchange(group)
    dump = vars(c10d)["_dump_fr_trace"]
    trace = pickle.loads(dump(backend="ferry") if "backend" in dump.__doc__ else dump())
    entries = [each for each in trace["entries"] if each["process_group"][1] == "recorded"]
    reduction = next(each for each in entries if "reduce" in each["profiling_name"])
    assert len(entries) >= 5 and reduction["input_sizes"] == [[4]]


def test_fake_and_meta_tensors_move_nothing() -> None:
    def call_alone(tensor: torch.Tensor) -> None:
        dist.all_reduce(tensor)
        dist.broadcast(tensor, 1)
        dist.all_gather_into_tensor(tensor.new_empty(4 * SIZE), tensor)
        dist.send(tensor, 1)
        dist.recv(tensor, 1)

    if RANK == 0:
        call_alone(torch.empty(4, device="meta"))
        with FakeTensorMode():
            call_alone(fake := torch.empty(4, device=DEVICE))
        call_alone(fake)
        work = dist.all_reduce(fake, async_op=True)
        assert work and work.is_completed() and work.get_future().wait()[0] is fake
    exchange()
