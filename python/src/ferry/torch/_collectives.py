"""Turns the arguments of PyTorch's collectives into calls of Ferry's.

Each function checks its arguments at once, reserves memory in `staging`, and returns the step that
the runner makes in its turn.
"""

import itertools
import math
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._core import Comm
from .._errors import InvalidError, UnsupportedError
from ._runner import Step
from ._tensors import Staging

_TYPES = {
    torch.bool: _core.UINT8,
    torch.int8: _core.INT8,
    torch.uint8: _core.UINT8,
    torch.int32: _core.INT32,
    torch.uint32: _core.UINT32,
    torch.int64: _core.INT64,
    torch.uint64: _core.UINT64,
    torch.float16: _core.FLOAT16,
    torch.bfloat16: _core.BFLOAT16,
    torch.float32: _core.FLOAT32,
    torch.float64: _core.FLOAT64,
}
_OPS = {
    "SUM": _core.SUM,
    "PRODUCT": _core.PRODUCT,
    "MIN": _core.MIN,
    "MAX": _core.MAX,
    "AVG": _core.AVERAGE,
}
_BOOL_OPS = {"SUM": _core.MAX, "PRODUCT": _core.MIN, "MIN": _core.MIN, "MAX": _core.MAX}
_COMPLEX_OPS = {"SUM": _core.SUM, "AVG": _core.AVERAGE}


def _reduction(tensor: Tensor, op: dist.ReduceOp) -> tuple[int, int, int]:
    """Ferry's count, type and operation."""
    name, dtype = op.op.name, tensor.dtype  # type: ignore[attr-defined]
    ops = _COMPLEX_OPS if dtype.is_complex else _BOOL_OPS if dtype == torch.bool else _OPS
    kind = _TYPES.get(dtype.to_real())
    if kind is None or name not in ops:
        raise UnsupportedError(f"Ferry has no ReduceOp.{name} for {dtype}")
    return tensor.numel() * (2 if dtype.is_complex else 1), kind, ops[name]


def _check_list(core: Comm, tensors: Sequence[Tensor], name: str) -> None:
    if len(tensors) != core.size:
        raise InvalidError(f"{name} has {len(tensors)} tensors for {core.size} ranks")


def _check_blocks(whole: Tensor, name: str, block: Tensor, blocks: int = 1) -> None:
    if whole.dtype != block.dtype or whole.numel() != blocks * block.numel():
        raise InvalidError(
            f"{name} has {whole.numel()} elements of {whole.dtype}, "
            f"and must have {blocks * block.numel()} of {block.dtype}"
        )


def _check_root(core: Comm, root: int) -> None:
    if not 0 <= root < core.size:
        raise InvalidError(f"root {root} is out of range: the ranks are 0 to {core.size - 1}")


def _starts(sizes: list[int]) -> list[int]:
    return [0, *itertools.accumulate(sizes[:-1])]


def in_turn(steps: Sequence[Step]) -> Step:
    def run(stream: int | None) -> None:
        for step in steps:
            step(stream)

    return run


def broadcast(core: Comm, staging: Staging, tensor: Tensor, root: int) -> Step:
    _check_root(core, root)
    address = staging.one(tensor, reads=core.rank == root, writes=core.rank != root)
    size = tensor.nbytes
    return lambda stream: core.broadcast(stream, address, size, root)


def all_reduce(core: Comm, staging: Staging, tensor: Tensor, op: dist.ReduceOp) -> Step:
    how = _reduction(tensor, op)
    address = staging.one(tensor, reads=True, writes=True)
    return lambda stream: core.all_reduce(stream, address, address, *how)


def reduce(core: Comm, staging: Staging, tensor: Tensor, op: dist.ReduceOp, root: int) -> Step:
    _check_root(core, root)
    how = _reduction(tensor, op)
    address = staging.one(tensor, reads=True, writes=core.rank == root)
    return lambda stream: core.reduce(stream, address, address, *how, root)


def all_gather_single(core: Comm, staging: Staging, output: Tensor, tensor: Tensor) -> Step:
    _check_blocks(output, "the output", tensor, core.size)
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    size = tensor.nbytes
    return lambda stream: core.all_gather(stream, send, recv, size)


def all_gather(core: Comm, staging: Staging, outputs: Sequence[Tensor], tensor: Tensor) -> Step:
    _check_list(core, outputs, "the output list")
    _check_blocks(outputs[core.rank], "this rank's output", tensor)
    send, recv = staging.one(tensor, reads=True), staging.many(outputs, writes=True)
    size, sizes = tensor.nbytes, [output.nbytes for output in outputs]
    if min(sizes) == max(sizes):
        return lambda stream: core.all_gather(stream, send, recv, size)
    layout = [size] * core.size + [0] * core.size + sizes + _starts(sizes)
    return lambda stream: core.all_to_all_v(stream, send, recv, layout)


def _blocks_at_root(core: Comm, blocks: Sequence[Tensor], name: str, like: Tensor) -> None:
    _check_list(core, blocks, name)
    for block in blocks:
        _check_blocks(block, f"a tensor of {name}", like)


def gather(
    core: Comm, staging: Staging, outputs: Sequence[Tensor], tensor: Tensor, root: int
) -> Step:
    _check_root(core, root)
    send, recv, size = staging.one(tensor, reads=True), 0, tensor.nbytes
    if core.rank == root:
        _blocks_at_root(core, outputs, "gather_list", tensor)
        recv = staging.many(outputs, writes=True)
    return lambda stream: core.gather(stream, send, recv, size, root)


def gather_single(core: Comm, staging: Staging, output: Tensor, tensor: Tensor, root: int) -> Step:
    _check_root(core, root)
    send, recv, size = staging.one(tensor, reads=True), 0, tensor.nbytes
    if core.rank == root:
        _check_blocks(output, "the output", tensor, core.size)
        recv = staging.one(output, writes=True)
    return lambda stream: core.gather(stream, send, recv, size, root)


def scatter(
    core: Comm, staging: Staging, output: Tensor, inputs: Sequence[Tensor], root: int
) -> Step:
    _check_root(core, root)
    send, recv, size = 0, staging.one(output, writes=True), output.nbytes
    if core.rank == root:
        _blocks_at_root(core, inputs, "scatter_list", output)
        send = staging.many(inputs, reads=True)
    return lambda stream: core.scatter(stream, send, recv, size, root)


def reduce_scatter_single(
    core: Comm, staging: Staging, output: Tensor, tensor: Tensor, op: dist.ReduceOp
) -> Step:
    _check_blocks(tensor, "the input", output, core.size)
    how = _reduction(output, op)
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    return lambda stream: core.reduce_scatter(stream, send, recv, *how)


def reduce_scatter(
    core: Comm, staging: Staging, output: Tensor, inputs: Sequence[Tensor], op: dist.ReduceOp
) -> Step:
    _check_list(core, inputs, "the input list")
    _check_blocks(inputs[core.rank], "this rank's input", output)
    hows = [_reduction(tensor, op) for tensor in inputs]
    send, recv = staging.many(inputs, reads=True), staging.one(output, writes=True)
    if min(hows) == max(hows):
        return lambda stream: core.reduce_scatter(stream, send, recv, *hows[0])
    starts = _starts([tensor.nbytes for tensor in inputs])

    def one_root_at_a_time(stream: int | None) -> None:
        for root in range(core.size):
            core.reduce(stream, send + starts[root], recv, *hows[root], root)

    return one_root_at_a_time


def _split_bytes(core: Comm, tensor: Tensor, splits: Sequence[int], name: str) -> list[int]:
    rows = tensor.shape[0] if tensor.dim() else 1
    if not splits and rows % core.size:
        raise InvalidError(f"the {name}'s {rows} rows cannot be split among {core.size} ranks")
    splits = splits or [rows // core.size] * core.size
    if len(splits) != core.size or sum(splits) != rows or min(splits) < 0:
        raise InvalidError(
            f"{name}_split_sizes {list(splits)} does not split {rows} rows among {core.size} ranks"
        )
    row = math.prod(tensor.shape[1:]) * tensor.element_size()
    return [int(split) * row for split in splits]


def _exchange(core: Comm, send: int, sent: list[int], recv: int, received: list[int]) -> Step:
    # One rank cannot tell whether the others' blocks are equal too, so all make the general call.
    layout = sent + _starts(sent) + received + _starts(received)
    return lambda stream: core.all_to_all_v(stream, send, recv, layout)


def all_to_all_single(
    core: Comm,
    staging: Staging,
    output: Tensor,
    tensor: Tensor,
    output_splits: Sequence[int],
    input_splits: Sequence[int],
) -> Step:
    sent = _split_bytes(core, tensor, input_splits, "input")
    received = _split_bytes(core, output, output_splits, "output")
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    return _exchange(core, send, sent, recv, received)


def all_to_all(
    core: Comm, staging: Staging, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Step:
    _check_list(core, outputs, "the output list")
    _check_list(core, inputs, "the input list")
    send, recv = staging.many(inputs, reads=True), staging.many(outputs, writes=True)
    return _exchange(core, send, [t.nbytes for t in inputs], recv, [t.nbytes for t in outputs])
