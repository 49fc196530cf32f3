"""The process group, under the method names that PyTorch's Python and C++ call."""

import atexit
import os
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .. import _core
from .._communicator import Communicator, is_crashing
from .._errors import InvalidError, UnsupportedError
from . import _collectives as plan
from . import _transfers
from ._runner import Runner, Step
from ._store import StoreAllgather
from ._tensors import Staging, only

Tensors = list[Tensor]
_Item = TypeVar("_Item")


def _unsupported(name: str, instead: str) -> Callable[..., NoReturn]:
    def refuse(*_arguments: object, **_keywords: object) -> NoReturn:
        raise UnsupportedError(f"the ferry backend does not support {name}; {instead}")

    return refuse


def _op(opts: Any) -> dist.ReduceOp:  # noqa: ANN401
    """ProcessGroup's own methods take the options, a bare operation, or neither."""
    op = getattr(opts, "reduceOp", dist.ReduceOp.SUM if opts is None else opts)
    return op if type(op) is dist.ReduceOp else dist.ReduceOp(op)


def _root(opts: Any) -> int:  # noqa: ANN401
    return int(getattr(opts, "rootRank", opts or 0))


def _only(tensors: Tensor | Tensors) -> Tensor:
    return tensors if isinstance(tensors, Tensor) else only(tensors)


def _only_list(lists: list[Tensors]) -> Tensors:
    if len(lists) > 1:
        raise UnsupportedError(f"Ferry takes one list of tensors for each call, not {len(lists)}")
    return lists[0] if lists else []


def _pairs(outputs: list[_Item], inputs: Tensors) -> Iterable[tuple[_Item, Tensor]]:
    if len(outputs) != len(inputs):
        raise InvalidError(f"there are {len(outputs)} outputs for {len(inputs)} inputs")
    return zip(outputs, inputs, strict=True)


class ProcessGroupFerry(dist.ProcessGroup):
    """What init_process_group("ferry") and new_group(backend="ferry") make.

    Each has a `communicator` of its own, in which the peers are the group's ranks.
    """

    # PyTorch asks _get_backend's result for these.
    supports_splitting = False
    supports_coalescing = False
    supports_time_estimate = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)  # type: ignore[call-arg, arg-type]
        # PyTorch always passes a timeout, so its default is the only sign that none was chosen.
        unchosen = timeout == dist.constants.default_pg_timeout and os.environ.get("FERRY_TIMEOUT")
        self.communicator = Communicator(
            timeout=None if unchosen else timeout.total_seconds(),
            allgather=StoreAllgather(store, rank, size, timeout),
            rank=rank,
            size=size,
        )
        self._core = self.communicator._core
        self._runner = Runner(self._core)
        self._store = store
        self._name = self._description = ""
        self._pid = os.getpid()
        atexit.register(self.shutdown)

    # ---- Identity and life cycle ----

    def getBackendName(self) -> str:
        return "ferry"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    group_name = property(getGroupName)
    group_desc = property(getGroupDesc)

    def get_group_store(self) -> dist.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> "ProcessGroupFerry":
        return self

    def shutdown(self) -> None:
        if os.getpid() != self._pid:
            return
        if is_crashing():
            self.communicator.abort()
        self._runner.close()
        atexit.unregister(self.shutdown)
        self.communicator.close()

    def abort(self) -> None:
        """PyTorch calls no shutdown after this. It can block, so a thread makes it."""
        self.communicator.abort()
        threading.Thread(target=self.shutdown, name="ferry-abort", daemon=False).start()

    monitored_barrier = _unsupported("monitored_barrier", "barrier names a rank that is missing")
    split_group = splitGroup = _unsupported("split_group", "use new_group")
    merge_remote_group = mergeRemoteGroup = _unsupported("merge_remote_group", "use new_group")
    set_timeout = _unsupported("set_timeout", "give the timeout when the group is made")
    _start_coalescing = _end_coalescing = _unsupported(
        "coalescing with a device", "leave out `device`, or use batch_isend_irecv"
    )

    # ---- Transfers ----

    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> dist.Work:
        return _transfers.send(self._core, tensors, dstRank, tag)

    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> dist.Work:
        if srcRank < 0:
            raise InvalidError(f"source rank {srcRank} is negative")
        return _transfers.recv(self._core, tensors, srcRank, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> dist.Work:
        return _transfers.recv(self._core, tensors, _core.ANY_PEER, tag)

    # ---- Collectives ----

    def _run(self, outputs: Tensors, make: Callable[..., Step], *arguments: object) -> dist.Work:
        return self._run_each(outputs, make, [arguments])

    def _run_each(
        self, outputs: Tensors, make: Callable[..., Step], calls: Iterable[Iterable[object]]
    ) -> dist.Work:
        staging = Staging()
        steps = [make(self._core, staging, *arguments) for arguments in calls]
        return self._runner.run(staging, plan.in_turn(steps), list(outputs))

    def barrier(self, opts: object = None) -> dist.Work:
        return self._runner.barrier()

    def broadcast(self, tensors: Tensor | Tensors, opts: object = None) -> dist.Work:
        tensor = _only(tensors)
        return self._run([tensor], plan.broadcast, tensor, _root(opts))

    def allreduce(self, tensors: Tensor | Tensors, opts: object = None) -> dist.Work:
        return self.allreduce_coalesced([_only(tensors)], opts)

    def allreduce_coalesced(self, tensors: Tensors, opts: object = None) -> dist.Work:
        return self._run_each(tensors, plan.all_reduce, [(t, _op(opts)) for t in tensors])

    def reduce(self, tensors: Tensors, opts: c10d.ReduceOptions) -> dist.Work:
        return self._run(tensors, plan.reduce, only(tensors), _op(opts), _root(opts))

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: object = None) -> dist.Work:
        blocks = _only_list(outputs)
        return self._run(blocks, plan.all_gather, blocks, only(inputs))

    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: object = None
    ) -> dist.Work:
        """`outputs` has a list for each rank, with a tensor for each input."""
        columns = [list(column) for column in zip(*outputs, strict=True)]
        everything = [tensor for row in outputs for tensor in row]
        return self._run_each(everything, plan.all_gather, _pairs(columns, inputs))

    def all_gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [input])

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> dist.Work:
        return self._run_each(outputs, plan.all_gather_single, _pairs(outputs, inputs))

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: object = None) -> dist.Work:
        blocks = _only_list(outputs)
        # A CUDA future orders streams only by the tensors in it, so it cannot be left empty.
        return self._run(blocks or inputs, plan.gather, blocks, only(inputs), _root(opts))

    def gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> dist.Work:
        result = output if self._core.rank == _root(opts) else input
        return self._run([result], plan.gather_single, output, input, _root(opts))

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: object = None) -> dist.Work:
        return self._run(outputs, plan.scatter, only(outputs), _only_list(inputs), _root(opts))

    def reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], opts: object = None
    ) -> dist.Work:
        return self._run(outputs, plan.reduce_scatter, only(outputs), _only_list(inputs), _op(opts))

    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: object = None
    ) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [input], opts)

    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> dist.Work:
        calls = [(*pair, _op(opts)) for pair in _pairs(outputs, inputs)]
        return self._run_each(outputs, plan.reduce_scatter_single, calls)

    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: object = None,
    ) -> dist.Work:
        return self._run(
            [output], plan.all_to_all_single, output, input, output_splits, input_splits
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: object = None) -> dist.Work:
        return self._run(outputs, plan.all_to_all, outputs, inputs)

    # The names of older releases.
    gather_into_tensor = gather_single
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
