"""Turns the arguments of PyTorch's collectives into calls of Ferry's.

Each function checks its arguments at once, reserves memory in `staging`, and returns the calls that
the runner makes in its turn.
"""

import itertools
import math
from collections.abc import Sequence

import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._core import Comm
from .._errors import InvalidError
from ._reductions import count_of, reduction
from ._runner import Runner
from ._tensors import Call, Staging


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


def broadcast(core: Comm, staging: Staging, tensor: Tensor, root: int) -> list[Call]:
    _check_root(core, root)
    address = staging.one(tensor, reads=core.rank == root, writes=core.rank != root)
    return [(_core.BROADCAST, 0, address, tensor.nbytes, root)]


def all_reduce(core: Comm, staging: Staging, tensor: Tensor, op: dist.ReduceOp) -> list[Call]:
    how, count = reduction(staging, tensor, op), count_of(tensor)
    address = staging.one(tensor, reads=True, writes=True)
    return [(_core.ALL_REDUCE, address, address, count, 0, None, *how)]


def reduce(
    core: Comm, staging: Staging, tensor: Tensor, op: dist.ReduceOp, root: int
) -> list[Call]:
    _check_root(core, root)
    how, count = reduction(staging, tensor, op), count_of(tensor)
    address = staging.one(tensor, reads=True, writes=core.rank == root)
    return [(_core.REDUCE, address, address, count, root, None, *how)]


def all_gather_single(core: Comm, staging: Staging, output: Tensor, tensor: Tensor) -> list[Call]:
    _check_blocks(output, "the output", tensor, core.size)
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    return [(_core.ALL_GATHER, send, recv, tensor.nbytes)]


def all_gather_now(core: Comm, runner: Runner, tensor: Tensor, timeout_ms: int) -> Tensor:
    """A row for each rank, of a flat CPU tensor that Ferry itself has made."""
    rows, staging = tensor.new_empty(core.size, len(tensor)), Staging()
    runner.run(staging, all_gather_single(core, staging, rows, tensor), [], timeout_ms).wait()
    return rows


def all_gather(
    core: Comm, staging: Staging, outputs: Sequence[Tensor], tensor: Tensor
) -> list[Call]:
    _check_list(core, outputs, "the output list")
    _check_blocks(outputs[core.rank], "this rank's output", tensor)
    send, recv = staging.one(tensor, reads=True), staging.many(outputs, writes=True)
    size, sizes = tensor.nbytes, [output.nbytes for output in outputs]
    if min(sizes) == max(sizes):
        return [(_core.ALL_GATHER, send, recv, size)]
    return [(_core.ALL_GATHER_V, send, recv, size, 0, sizes)]


def gather(
    core: Comm, staging: Staging, outputs: Sequence[Tensor], tensor: Tensor, root: int
) -> list[Call]:
    _check_root(core, root)
    send, recv, size = staging.one(tensor, reads=True), 0, tensor.nbytes
    sizes = None
    if core.rank == root:
        _check_list(core, outputs, "gather_list")
        _check_blocks(outputs[root], "the root's tensor of gather_list", tensor)
        recv, sizes = staging.many(outputs, writes=True), [output.nbytes for output in outputs]
    # Only the root can tell whether the blocks are equal, so all make the general call.
    return [(_core.GATHER_V, send, recv, size, root, sizes)]


def gather_single(
    core: Comm, staging: Staging, output: Tensor, tensor: Tensor, root: int
) -> list[Call]:
    _check_root(core, root)
    send, recv, size = staging.one(tensor, reads=True), 0, tensor.nbytes
    if core.rank == root:
        _check_blocks(output, "the output", tensor, core.size)
        recv = staging.one(output, writes=True)
    return [(_core.GATHER, send, recv, size, root)]


def scatter(
    core: Comm, staging: Staging, output: Tensor, inputs: Sequence[Tensor], root: int
) -> list[Call]:
    _check_root(core, root)
    send, recv, size = 0, staging.one(output, writes=True), output.nbytes
    if core.rank == root:
        _check_list(core, inputs, "scatter_list")
        for block in inputs:
            _check_blocks(block, "a tensor of scatter_list", output)
        send = staging.many(inputs, reads=True)
    return [(_core.SCATTER, send, recv, size, root)]


def reduce_scatter_single(
    core: Comm, staging: Staging, output: Tensor, tensor: Tensor, op: dist.ReduceOp
) -> list[Call]:
    _check_blocks(tensor, "the input", output, core.size)
    how, count = reduction(staging, output, op), count_of(output)
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    return [(_core.REDUCE_SCATTER, send, recv, count, 0, None, *how)]


def reduce_scatter(
    core: Comm, staging: Staging, output: Tensor, inputs: Sequence[Tensor], op: dist.ReduceOp
) -> list[Call]:
    _check_list(core, inputs, "the input list")
    _check_blocks(inputs[core.rank], "this rank's input", output)
    how, counts = reduction(staging, output, op), [count_of(tensor) for tensor in inputs]
    send, recv = staging.many(inputs, reads=True), staging.one(output, writes=True)
    if min(counts) == max(counts):
        return [(_core.REDUCE_SCATTER, send, recv, counts[0], 0, None, *how)]
    starts = [0, *itertools.accumulate(tensor.nbytes for tensor in inputs)]
    return [
        (_core.REDUCE, send + starts[root], recv, counts[root], root, None, *how)
        for root in range(core.size)
    ]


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


def _exchange(send: int, sent: list[int], recv: int, received: list[int]) -> list[Call]:
    # One rank cannot tell whether the others' blocks are equal too, so all make the general call.
    return [(_core.ALL_TO_ALL_V, send, recv, 0, 0, sent + received)]


def all_to_all_single(
    core: Comm,
    staging: Staging,
    output: Tensor,
    tensor: Tensor,
    output_splits: Sequence[int],
    input_splits: Sequence[int],
) -> list[Call]:
    sent = _split_bytes(core, tensor, input_splits, "input")
    received = _split_bytes(core, output, output_splits, "output")
    send, recv = staging.one(tensor, reads=True), staging.one(output, writes=True)
    return _exchange(send, sent, recv, received)


def all_to_all(
    core: Comm, staging: Staging, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> list[Call]:
    _check_list(core, outputs, "the output list")
    _check_list(core, inputs, "the input list")
    send, recv = staging.many(inputs, reads=True), staging.many(outputs, writes=True)
    return _exchange(send, [t.nbytes for t in inputs], recv, [t.nbytes for t in outputs])
