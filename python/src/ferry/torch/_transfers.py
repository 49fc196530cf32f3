"""Sends and receives. Each call here is on a pipeline's critical path, so it does little."""

import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._errors import InvalidError
from .._storage import storage_of
from . import _futures
from ._dispatch import is_profiling, profiled
from ._tensors import HOST, check_writable, copy_all, dense_like, is_dense, is_ready, plain
from ._voice import LABELS

# torch.cuda.current_stream takes several microseconds to wrap the same number.
raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", int)
current_device = getattr(torch._C, "_cuda_getDevice", int)
_Work = dist.Work
_init_work = _Work.__init__


class Transfer(_Work):
    """A send, or a receive into the caller's own memory."""

    def __init__(self, request: _core.Request, tensor: Tensor | None, device: int) -> None:
        _init_work(self)
        self._request = request
        self._tensor = tensor  # of a receive
        self._device = device

    def wait(self, timeout: timedelta | None = None) -> bool:
        device = self._device
        if timeout:
            self._request.wait(timeout.total_seconds())
        elif device == HOST and not is_profiling():
            self._request.finish()
        elif device == HOST:
            with profiled("ferry:wait"):
                self._request.finish()
        elif device == current_device():
            self._request.enqueue_wait(raw_stream(device), True)
        else:
            with torch.cuda.device(device):
                self._request.enqueue_wait(raw_stream(device), True)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._request.test()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> RuntimeError | None:
        try:
            self._request.test()
        except RuntimeError as error:
            return error
        return None

    def source_rank(self) -> int:
        if self._request.message()[0] == _core.ANY_PEER:
            self._request.finish()
        return self._request.message()[0]

    _source_rank = source_rank

    def result(self) -> list[Tensor]:
        return [] if self._tensor is None else [self._tensor]

    def get_future(self) -> _futures.Result:
        if self._device != HOST:
            self.wait()
            return _futures.after_current_stream(torch.device("cuda", self._device), self.result())
        future, complete = _futures.promise(self._outcome)
        _futures.when_ended(self._request, complete)
        return future

    def _outcome(self) -> list[Tensor]:
        self.wait()
        return self.result()


class StagedReceive(Transfer):
    """A receive into dense memory, which the first wait copies to the caller's tensor."""

    def __init__(self, request: _core.Request, tensor: Tensor, dense: Tensor, device: int) -> None:
        super().__init__(request, tensor, device)
        self._copies = [(tensor, dense)]
        self._copied: torch.cuda.Event | None = None
        self._lock = threading.RLock()

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        self._copy_back()
        if self._copied is not None:
            torch.cuda.current_stream(self._device).wait_event(self._copied)
        return True

    def is_completed(self) -> bool:
        if not super().is_completed():
            return False
        self._copy_back()
        return self._copied is None or self._copied.query()

    def _copy_back(self) -> None:
        with self._lock:
            copy_all(self._copies)
            if self._copies and self._device != HOST:
                stream = torch.cuda.current_stream(self._device)
                for tensor in self._copies[0]:
                    tensor.record_stream(stream)
                self._copied = stream.record_event()
            self._copies = []


def _negative(tag: int) -> InvalidError:
    return InvalidError(f"tag {tag} is negative")


def send(core: _core.Comm, tensor: Tensor, peer: int, tag: int, labelled: bool = True) -> Transfer:
    if tag < 0:
        raise _negative(tag)
    if not is_ready(tensor):
        tensor = plain(tensor).resolve_conj().resolve_neg().contiguous()
    device = tensor.get_device()
    if device != HOST and device != current_device():  # a default stream's handle names no GPU
        with torch.cuda.device(device):
            return send(core, tensor, peer, tag, labelled)
    stream = None if device == HOST else raw_stream(device)
    nbytes, label = tensor.nbytes, LABELS.get(tensor.dtype, 0) if labelled else 0
    storage = storage_of(tensor, nbytes)
    request = core.send(tensor.data_ptr(), nbytes, peer, tag, stream, storage, label)
    return Transfer(request, None, device)


def recv(core: _core.Comm, tensor: Tensor, peer: int, tag: int) -> Transfer:
    dense = tensor
    if tag < 0:
        raise _negative(tag)
    if not is_ready(tensor):
        tensor = dense = plain(tensor)
        if not is_dense(tensor):
            check_writable(tensor)
            dense = dense_like(tensor)
    device = tensor.get_device()
    if device != HOST and device != current_device():
        with torch.cuda.device(device):
            return recv(core, tensor, peer, tag)
    stream = None if device == HOST else raw_stream(device)
    nbytes, label = dense.nbytes, LABELS.get(dense.dtype, 0)
    storage = storage_of(dense, nbytes)
    request = core.recv(dense.data_ptr(), nbytes, peer, tag, stream, storage, label, True)
    if dense is tensor:
        return Transfer(request, tensor, device)
    return StagedReceive(request, tensor, dense, device)
