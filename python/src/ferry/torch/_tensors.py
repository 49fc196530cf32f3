"""Gives Ferry dense memory for tensors of any layout."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from .._errors import InvalidError, UnsupportedError
from .._storage import storage_of
from ._voice import LABELS

HOST = -1  # what Tensor.get_device returns for the CPU
Call = tuple[object, ...]  # one collective, as Comm.run_collectives takes it


class NoData(Exception):
    """A call has met a fake or meta tensor, and so has nothing to do."""


def only(tensors: Sequence[Tensor]) -> Tensor:
    if len(tensors) != 1:
        raise UnsupportedError(f"Ferry takes one tensor for each call, not {len(tensors)}")
    return tensors[0]


def has_data(tensor: Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, FakeTensor))


def _check_storage(tensor: Tensor) -> None:
    reach = tensor.numel()
    if not tensor.is_contiguous() and reach:
        reach = 1 + sum(s * (n - 1) for s, n in zip(tensor.stride(), tensor.shape, strict=True))
    storage_of(tensor, reach * tensor.itemsize)


def plain(tensor: Tensor) -> Tensor:
    """An alias that autograd does not know, and that a later `tensor.data = ...` leaves alone."""
    if hasattr(tensor, "trigger_wait"):  # the result of a functional collective
        tensor = tensor.trigger_wait()
    if not has_data(tensor):
        raise NoData
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise UnsupportedError(f"Ferry cannot transfer a {type(tensor).__name__}")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise UnsupportedError(
            "Ferry cannot transfer quantized or nested tensors, and sparse ones only in all_reduce"
        )
    if not (tensor.is_cpu or tensor.is_cuda):
        raise UnsupportedError(f"Ferry cannot transfer a tensor on {tensor.device}")
    _check_storage(tensor)
    return tensor.data


def is_dense(tensor: Tensor) -> bool:
    """Whether the memory holds the values themselves, in their logical order."""
    return tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj()


def is_ready(tensor: Tensor) -> bool:
    """Whether Ferry can take the tensor's own memory, without a closer look."""
    return (
        type(tensor) is Tensor
        and tensor.layout is torch.strided
        and (tensor.is_cuda or tensor.is_cpu)
        and not (tensor.is_quantized or tensor.is_nested)
        and is_dense(tensor)
    )


def dense_like(tensor: Tensor) -> Tensor:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)


def _overlaps(tensor: Tensor) -> bool:
    axes = sorted((s, n) for s, n in zip(tensor.stride(), tensor.shape, strict=True) if n > 1)
    reach, nested = 0, True
    for stride, extent in axes:
        nested &= stride > reach
        reach += stride * (extent - 1)
    if nested or tensor.numel() == 0:
        return False
    if tensor.numel() > reach + 1 or axes[0][0] == 0:
        return True
    # Interleaved axes, which as_strided and stepped slices can make, may still miss each other.
    offsets = torch.zeros(1, dtype=torch.int64, device="cpu")
    for stride, extent in axes:
        offsets = (offsets[:, None] + torch.arange(extent, device="cpu") * stride).flatten()
    return len(torch.unique(offsets)) < len(offsets)


def check_writable(tensor: Tensor) -> None:
    if _overlaps(tensor):
        raise InvalidError(
            f"cannot receive into a tensor whose elements overlap in memory, such as an expanded "
            f"view: shape {tuple(tensor.shape)}, strides {tensor.stride()}"
        )


def copy_all(pairs: Sequence[tuple[Tensor, Tensor]]) -> None:
    """Copies each second tensor to its first, whichever mode they were made in."""
    if pairs:
        with torch.inference_mode():
            for target, source in pairs:
                _check_storage(target)
                _check_storage(source)
                target.copy_(source)


class Staging:
    """The memory of one collective, and the copies to make before and after it."""

    __slots__ = "after", "before", "device", "label", "scalars", "storages", "tensors"

    def __init__(self) -> None:
        self.device = HOST
        self.label = 0  # of the type; a coalesced call may have several, and then goes without
        self.tensors: list[Tensor] = []  # everything that the collective touches
        self.storages: dict[int, torch.UntypedStorage] = {}  # theirs, by id
        self.scalars: list[Tensor] = []  # on the host, and read when the collective starts
        self.before: list[tuple[Tensor, Tensor]] = []
        self.after: list[tuple[Tensor, Tensor]] = []

    def _hold(self, tensor: Tensor) -> Tensor:
        tensor = plain(tensor)
        self._add(tensor, tensor.untyped_storage())
        return tensor

    def _add(self, tensor: Tensor, storage: torch.UntypedStorage) -> None:
        device, label = tensor.get_device(), LABELS.get(tensor.dtype, 0)
        if not self.tensors:
            self.device, self.label = device, label
        elif device != self.device:
            raise InvalidError(
                f"a collective has tensors on both {self.tensors[0].device} and {tensor.device}"
            )
        elif label != self.label:
            self.label = 0
        self.tensors.append(tensor)
        self.storages[id(storage)] = storage

    def record_stream(self, stream: torch.cuda.Stream) -> None:
        for tensor in self.tensors:
            tensor.record_stream(stream)

    def is_foreign(self) -> bool:
        """Whether it has memory that is not PyTorch's own, which record_stream does not protect."""
        return not all(map(torch.UntypedStorage.resizable, self.storages.values()))

    def _link(self, tensor: Tensor, dense: Tensor, reads: bool, writes: bool) -> None:
        if reads:
            self.before.append((dense, tensor))
        if writes:
            check_writable(tensor)
            self.after.append((tensor, dense))

    def one(self, tensor: Tensor, *, reads: bool = False, writes: bool = False) -> int:
        """The address of dense memory that stands for `tensor`."""
        if is_ready(tensor):
            self._add(tensor.data, storage_of(tensor, tensor.nbytes))
            return tensor.data_ptr()
        tensor = self._hold(tensor)
        if is_dense(tensor):
            return tensor.data_ptr()
        dense = self._hold(dense_like(tensor))
        self._link(tensor, dense, reads, writes)
        return dense.data_ptr()

    def many(self, tensors: Sequence[Tensor], *, reads: bool = False, writes: bool = False) -> int:
        """The same for tensors of one type, laid end to end."""
        tensors = [self._hold(tensor) for tensor in tensors]
        if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
            raise InvalidError("the tensors of a collective differ in their types")
        counts = [tensor.numel() for tensor in tensors]
        flat = self._hold(tensors[0].new_empty(sum(counts)))
        for tensor, part in zip(tensors, flat.split(counts), strict=True):
            self._link(tensor, part.view(tensor.shape), reads, writes)
        return flat.data_ptr()
