"""The transfers and collectives, under the method names that PyTorch's Python and C++ call."""

import functools
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from .. import _core
from .._communicator import milliseconds
from .._errors import InvalidError, UnsupportedError
from . import _collectives as plan
from . import _sparse, _transfers
from ._detail import Checker
from ._dispatch import OLD_NAMES, Router, count_modes, is_profiling, tensors_in
from ._futures import Finished
from ._runner import Runner
from ._tensors import Call, NoData, Staging, has_data, only
from ._voice import Voice

Tensors = list[Tensor]
_NO_TIME = timedelta(0)
_Item = TypeVar("_Item")
_Method = TypeVar("_Method", bound=Callable[..., dist.Work])


def _operation(method: _Method) -> _Method:
    @functools.wraps(method)
    def call(self: "Operations", *arguments: object, **keywords: object) -> dist.Work:
        try:
            if self._router.detours or count_modes() or is_profiling():
                direct = functools.partial(method, self, *arguments, **keywords)
                return self._router.call(method.__name__, direct, arguments, keywords)
            return method(self, *arguments, **keywords)
        except NoData:
            return Finished(list(tensors_in(arguments[:1])))

    return cast(_Method, call)


def _timeout_ms(opts: object) -> int:
    """Zero if the call has no timeout of its own, which PyTorch writes as a negative one."""
    timeout = getattr(opts, "timeout", opts)
    if not isinstance(timeout, timedelta) or timeout <= _NO_TIME:
        return 0
    return milliseconds(timeout.total_seconds())


def _op(opts: Any) -> dist.ReduceOp:  # noqa: ANN401
    """ProcessGroup's own methods take the options, a bare operation, or neither."""
    op = dist.ReduceOp.SUM if opts is None else getattr(opts, "reduceOp", opts)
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


class Operations(dist.ProcessGroup):
    _core: _core.Comm
    _runner: Runner
    _router: Router
    _voice: Voice
    _checker: Checker | None

    # ---- Transfers ----

    @_operation
    def send(self, tensors: Tensors, dstRank: int, tag: int = 0) -> dist.Work:
        if self._checker:
            return self._checker.send(only(tensors), dstRank, tag)
        return _transfers.send(self._core, only(tensors), dstRank, tag)

    @_operation
    def recv(self, tensors: Tensors, srcRank: int, tag: int = 0) -> dist.Work:
        if srcRank < 0:
            raise InvalidError(f"source rank {srcRank} is negative")
        if self._checker:
            return self._checker.recv(only(tensors), srcRank, tag)
        return _transfers.recv(self._core, only(tensors), srcRank, tag)

    @_operation
    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> dist.Work:
        if self._checker:
            return self._checker.recv(only(tensors), _core.ANY_PEER, tag)
        return _transfers.recv(self._core, only(tensors), _core.ANY_PEER, tag)

    # ---- Collectives ----

    def _run(
        self,
        opts: object,
        outputs: Tensors,
        alike: Sequence[Tensor],
        make: Callable[..., list[Call]],
        *parts: Iterable[object],
    ) -> dist.Work:
        """`alike` are tensors that have the same shapes on every rank."""
        staging, timeout_ms = Staging(), _timeout_ms(opts)
        calls: list[Call] = []
        for arguments in parts:
            calls += make(self._core, staging, *arguments)
        if self._checker:
            self._checker.compare(alike or staging.tensors, alike, timeout_ms)
        posts = getattr(opts, "asyncOp", True)
        return self._runner.run(staging, calls, list(outputs), timeout_ms, posts)

    @_operation
    def barrier(self, opts: object = None, timeout: timedelta | None = None) -> dist.Work:
        return self._runner.barrier(_timeout_ms(timeout or opts))

    @_operation
    def broadcast(
        self, tensors: Tensor | Tensors, opts: object = None, timeout: timedelta | None = None
    ) -> dist.Work:
        tensor = _only(tensors)
        return self._run(timeout or opts, [tensor], [tensor], plan.broadcast, (tensor, _root(opts)))

    @_operation
    def allreduce(
        self, tensors: Tensor | Tensors, opts: object = None, timeout: timedelta | None = None
    ) -> dist.Work:
        tensor, op = _only(tensors), _op(opts)
        if tensor.is_sparse and has_data(tensor):
            timeout_ms = _timeout_ms(timeout or opts)
            _sparse.all_reduce(self._core, self._runner, self._voice, tensor, op, timeout_ms)
            return Finished([tensor], tensor.device if tensor.is_cuda else None)
        return self._run(timeout or opts, [tensor], [tensor], plan.all_reduce, (tensor, op))

    @_operation
    def allreduce_coalesced(self, tensors: Tensors, opts: object = None) -> dist.Work:
        return self._run(
            opts, tensors, tensors, plan.all_reduce, *((t, _op(opts)) for t in tensors)
        )

    @_operation
    def reduce(self, tensors: Tensors, opts: c10d.ReduceOptions) -> dist.Work:
        call = only(tensors), _op(opts), _root(opts)
        return self._run(opts, tensors, tensors, plan.reduce, call)

    @_operation
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: object = None) -> dist.Work:
        blocks = _only_list(outputs)
        return self._run(opts, blocks, blocks, plan.all_gather, (blocks, only(inputs)))

    @_operation
    def allgather_coalesced(
        self, outputs: list[Tensors], inputs: Tensors, opts: object = None
    ) -> dist.Work:
        """`outputs` has a list for each rank, with a tensor for each input."""
        columns = [list(column) for column in zip(*outputs, strict=True)]
        everything = [tensor for row in outputs for tensor in row]
        return self._run(opts, everything, everything, plan.all_gather, *_pairs(columns, inputs))

    @_operation
    def all_gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> dist.Work:
        return self._run(opts, [output], [input], plan.all_gather_single, (output, input))

    @_operation
    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> dist.Work:
        return self._run(opts, outputs, inputs, plan.all_gather_single, *_pairs(outputs, inputs))

    @_operation
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: object = None) -> dist.Work:
        blocks = _only_list(outputs)
        # A CUDA future orders streams only by the tensors in it, so it cannot be left empty.
        return self._run(
            opts, blocks or inputs, [], plan.gather, (blocks, only(inputs), _root(opts))
        )

    @_operation
    def gather_single(self, output: Tensor, input: Tensor, opts: object = None) -> dist.Work:
        result = output if self._core.rank == _root(opts) else input
        return self._run(opts, [result], [input], plan.gather_single, (output, input, _root(opts)))

    @_operation
    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: object = None) -> dist.Work:
        call = only(outputs), _only_list(inputs), _root(opts)
        return self._run(opts, outputs, outputs, plan.scatter, call)

    @_operation
    def reduce_scatter(
        self, outputs: Tensors, inputs: list[Tensors], opts: object = None
    ) -> dist.Work:
        blocks = _only_list(inputs)
        return self._run(
            opts, outputs, blocks, plan.reduce_scatter, (only(outputs), blocks, _op(opts))
        )

    @_operation
    def reduce_scatter_single(
        self, output: Tensor, input: Tensor, opts: object = None
    ) -> dist.Work:
        call = output, input, _op(opts)
        return self._run(opts, [output], [output], plan.reduce_scatter_single, call)

    @_operation
    def reduce_scatter_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: object = None
    ) -> dist.Work:
        calls = [(*pair, _op(opts)) for pair in _pairs(outputs, inputs)]
        return self._run(opts, outputs, outputs, plan.reduce_scatter_single, *calls)

    @_operation
    def all_to_all_single(
        self,
        output: Tensor,
        input: Tensor,
        output_splits: list[int],
        input_splits: list[int],
        opts: object = None,
    ) -> dist.Work:
        call = output, input, output_splits, input_splits
        return self._run(opts, [output], [], plan.all_to_all_single, call)

    @_operation
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: object = None) -> dist.Work:
        return self._run(opts, outputs, [], plan.all_to_all, (outputs, inputs))


for _name, _old_name in OLD_NAMES.items():
    setattr(Operations, _old_name, getattr(Operations, _name))
