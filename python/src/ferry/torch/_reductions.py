"""Turns PyTorch's types and ReduceOps into Ferry's."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._errors import UnsupportedError
from ._tensors import Staging, plain

_TYPES = {
    torch.bool: _core.UINT8,
    torch.int8: _core.INT8,
    torch.uint8: _core.UINT8,
    torch.int16: _core.INT16,
    torch.uint16: _core.UINT16,
    torch.int32: _core.INT32,
    torch.uint32: _core.UINT32,
    torch.int64: _core.INT64,
    torch.uint64: _core.UINT64,
    torch.float8_e4m3fn: _core.FLOAT8_E4M3,
    torch.float8_e5m2: _core.FLOAT8_E5M2,
    torch.float16: _core.FLOAT16,
    torch.bfloat16: _core.BFLOAT16,
    torch.float32: _core.FLOAT32,
    torch.float64: _core.FLOAT64,
}
_ARITHMETIC = {
    "SUM": _core.SUM,
    "PRODUCT": _core.PRODUCT,
    "MIN": _core.MIN,
    "MAX": _core.MAX,
    "AVG": _core.AVERAGE,
}
_BITWISE = {"BAND": _core.BIT_AND, "BOR": _core.BIT_OR, "BXOR": _core.BIT_XOR}
_INTEGER_OPS = _ARITHMETIC | _BITWISE
_FLOATING_OPS = _ARITHMETIC | {"PREMUL_SUM": _core.SUM}
_BOOL_OPS = _BITWISE | {"SUM": _core.MAX, "PRODUCT": _core.MIN, "MIN": _core.MIN, "MAX": _core.MAX}
_COMPLEX_OPS = {name: _FLOATING_OPS[name] for name in ("SUM", "AVG", "PREMUL_SUM")}


def _ops_of(dtype: torch.dtype) -> dict[str, int]:
    if dtype.is_complex:
        return _COMPLEX_OPS
    if dtype.is_floating_point:
        return _FLOATING_OPS
    return _BOOL_OPS if dtype == torch.bool else _INTEGER_OPS


def count_of(tensor: Tensor) -> int:
    """In Ferry's elements, of which a complex number has two."""
    return tensor.numel() * (2 if tensor.dtype.is_complex else 1)


class Reduction:
    """`op` for tensors of the type and device of `like`."""

    def __init__(self, staging: Staging, like: Tensor, op: dist.ReduceOp) -> None:
        state: Any = op.__getstate__()  # older releases show the factor nowhere else
        name, dtype = state[0].name, like.dtype
        ops, real = _ops_of(dtype), dtype.to_real()
        if real not in _TYPES or name not in ops:
            raise UnsupportedError(f"Ferry has no ReduceOp.{name} for {dtype}")
        self._kind, self._op = _TYPES[real], ops[name]
        self._scalar: Tensor | None = None
        if name == "PREMUL_SUM":
            self._scalar = self._scalar_of(staging, state[1], real, like.device)

    @staticmethod
    def _scalar_of(
        staging: Staging, factor: float | Tensor, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """A copy of the factor. One on the data's GPU stays there, so the host does not wait."""
        if not isinstance(factor, Tensor):
            return torch.tensor(factor, dtype=dtype, device="cpu")
        if factor.is_complex():
            raise UnsupportedError("the factor of ReduceOp.PREMUL_SUM must be real")
        stays = factor.device == device
        scalar = plain(factor).to(device if stays else "cpu", dtype, copy=True)
        if stays:
            staging.one(scalar, reads=True)
        return scalar

    def run(self, call: Callable[[int, int], None]) -> None:
        """Gives `call` Ferry's type and operation."""
        if self._scalar is None:
            call(self._kind, self._op)
            return
        mode = _core.SCALAR_NOW if self._scalar.is_cpu else _core.SCALAR_DEFERRED
        created = _core.create_premul_sum(self._scalar.data_ptr(), self._kind, mode)
        try:
            call(self._kind, created)
        finally:
            _core.destroy_reduction(created)
