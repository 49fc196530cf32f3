"""Keeps Ferry off memory that a PyTorch tensor has given up with `untyped_storage().resize_`."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _threads
from ._errors import CanceledError, InvalidError

_waits: list[Callable[[object], None]] = []


def storage_of(tensor: Any, nbytes: int) -> Any:  # noqa: ANN401
    """The storage, which must reach `nbytes` beyond the tensor's first element. Whatever gives
    Ferry a tensor's memory holds this, and its mark lasts as long."""
    storage = tensor.untyped_storage()
    storage._ferry_has_seen = True
    if nbytes and tensor.storage_offset() * tensor.itemsize + nbytes > storage.nbytes():
        raise InvalidError(
            f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed or shrunk: "
            f"it has {storage.nbytes()} bytes"
        )
    return storage


def _await_transfers(storage: object) -> None:
    for core in _threads.cores():
        for request in core.holders(storage):
            with contextlib.suppress(CanceledError):
                request.finish()


def guard_resize(wait: Callable[[object], None] = _await_transfers) -> None:
    """Has `resize_` call `wait` first. PyTorch offers no way to pin a storage's memory, and holding
    the storage does not. FSDP resizes each parameter four times a step, so a storage that Ferry has
    never seen goes straight through."""
    if wait in _waits:
        return
    _waits.append(wait)
    if len(_waits) > 1:
        return
    kind = sys.modules["torch"].UntypedStorage
    resize, kind._ferry_has_seen = kind.resize_, False

    @functools.wraps(resize)
    def resize_(self: Any, size: int) -> object:  # noqa: ANN401
        if self._ferry_has_seen:
            for each in _waits:
                each(self)
        return resize(self, size)

    kind.resize_ = resize_
