"""Keeps Ferry off memory that a PyTorch tensor has given up with `untyped_storage().resize_`."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from . import _threads
from ._errors import CanceledError, InvalidError

_waits: list[Callable[[object], None]] = []


def storage_of(tensor: Any, nbytes: int) -> object:  # noqa: ANN401
    """The storage, which must reach `nbytes` beyond the tensor's first element."""
    storage = tensor.untyped_storage()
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
    the storage does not."""
    if wait in _waits:
        return
    _waits.append(wait)
    if len(_waits) > 1:
        return
    kind = sys.modules["torch"].UntypedStorage
    resize = kind.resize_

    @functools.wraps(resize)
    def resize_(self: object, *arguments: object, **keywords: object) -> object:
        for each in _waits:
            each(self)
        return resize(self, *arguments, **keywords)

    kind.resize_ = resize_
