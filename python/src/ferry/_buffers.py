"""Finds the memory, and the CUDA stream, of whatever a caller hands to a transfer."""

import ctypes
import math
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

from . import _core, _storage
from ._errors import InvalidError, UnsupportedError

_LEGACY_STREAM = 1  # CUDA, DLPack and __cuda_array_interface__ agree on it
_DLPACK_HOST = (1, 3)  # ordinary and pinned
_DLPACK_CUDA = (2, 13)  # ordinary and managed


class Buffer(NamedTuple):
    address: int
    nbytes: int
    stream: int | None
    owner: object  # keeps the memory alive
    readonly: bool = False


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _DLVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),  # 1 is read-only, 2 is a copy
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stream_handle(stream: Any) -> int:  # noqa: ANN401
    """The cudaStream_t of an integer, or of a stream of PyTorch, CuPy or cuda.core."""
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise InvalidError(f"{stream!r} is not a CUDA stream")
    return handle


def _scattered() -> InvalidError:
    return InvalidError("the buffer is not C-contiguous; transfer a contiguous copy")


def _dense_bytes(shape: Sequence[int], strides: Sequence[int] | None, itemsize: int) -> int:
    """The size of an array whose strides, in bytes, must be C's."""
    nbytes = math.prod(shape) * itemsize
    if strides and nbytes:
        step = itemsize
        for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
            if extent != 1 and stride != step:
                raise _scattered()
            step *= extent
    return nbytes


def _from_torch(tensor: Any, stream: int | None) -> Buffer:  # noqa: ANN401
    torch = sys.modules["torch"]
    if not (tensor.is_cpu or tensor.is_cuda) or tensor.layout != torch.strided:
        raise UnsupportedError(f"a {tensor.layout} tensor on {tensor.device} cannot be transferred")
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        raise _scattered()
    if stream is None and tensor.is_cuda:
        stream = torch.cuda.current_stream(tensor.device).cuda_stream
    if stream == 0 and tensor.is_cuda and tensor.get_device() != torch.cuda.current_device():
        raise InvalidError(
            f"a default stream is the current GPU's, so make {tensor.device} current"
        )
    _storage.guard_resize()
    storage = _storage.storage_of(tensor, tensor.nbytes)
    return Buffer(tensor.data_ptr(), tensor.nbytes, stream, storage)


def _from_cuda_array(array: object, interface: dict[str, Any], stream: int | None) -> Buffer:
    if interface.get("mask") is not None:
        raise UnsupportedError("a masked array cannot be transferred")
    address, readonly = interface["data"]
    itemsize = int(interface["typestr"][2:].partition("[")[0])
    nbytes = _dense_bytes(interface["shape"], interface.get("strides"), itemsize)
    if stream is None:
        stream = interface.get("stream") or _LEGACY_STREAM
    return Buffer(operator.index(address), nbytes, stream, array, readonly)


def _from_view(view: memoryview, stream: int | None) -> Buffer:
    if "O" in "".join(view.format.split(":")[::2]):  # the parts between colons name fields
        raise UnsupportedError("an array of Python objects cannot be transferred")
    if not view.c_contiguous:
        raise _scattered()
    return Buffer(_core.address_of(view), view.nbytes, stream, view, view.readonly)


def _from_dlpack(array: Any, stream: int | None) -> Buffer:  # noqa: ANN401
    kind = int(array.__dlpack_device__()[0])
    if kind not in _DLPACK_HOST + _DLPACK_CUDA:
        raise UnsupportedError(f"DLPack's device type {kind} is neither the host nor CUDA")
    order = {}
    if kind in _DLPACK_CUDA:
        stream = order["stream"] = stream or _LEGACY_STREAM
    try:
        capsule = array.__dlpack__(**order, max_version=(1, 0))
    except TypeError:
        capsule = array.__dlpack__(**order)

    # The capsule stays unconsumed, so that dropping it releases the array.
    name = _capsule_name(capsule)
    pointer = _capsule_pointer(capsule, name)
    if name == b"dltensor_versioned":
        managed = _DLVersioned.from_address(pointer)
        tensor, readonly = managed.tensor, bool(managed.flags & 3)
    else:
        tensor, readonly = _DLTensor.from_address(pointer), False
    itemsize, rest = divmod(tensor.bits * tensor.lanes, 8)
    if rest:
        raise UnsupportedError("elements that are not whole bytes cannot be transferred")
    strides = [s * itemsize for s in tensor.strides[: tensor.ndim]] if tensor.strides else None
    nbytes = _dense_bytes(tensor.shape[: tensor.ndim], strides, itemsize)
    return Buffer(tensor.data + tensor.byte_offset, nbytes, stream, capsule, readonly)


def locate(array: Any, stream: object) -> Buffer:  # noqa: ANN401
    """Without a `stream`, GPU memory takes the one on which its library works."""
    handle = None if stream is None else stream_handle(stream)
    if isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ())):
        return _from_torch(array, handle)
    if interface := getattr(array, "__cuda_array_interface__", None):
        return _from_cuda_array(array, interface, handle)
    try:
        view = memoryview(array)
    except TypeError:
        if not hasattr(array, "__dlpack__"):
            raise TypeError(
                f"a {type(array).__name__} offers neither the buffer protocol, DLPack nor "
                "__cuda_array_interface__"
            ) from None
    else:
        return _from_view(view, handle)
    return _from_dlpack(array, handle)
