"""Sends and receives. Each call here is on a pipeline's critical path, so it does little."""

import threading
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from .. import _core
from .._errors import InvalidError, PendingError
from . import _futures
from ._tensors import check_writable, copy_all, dense_like, is_dense, only, plain

HOST = -1  # what Tensor.get_device returns for the CPU

# torch.cuda.current_stream takes several microseconds to wrap the same number.
_raw_stream = getattr(torch._C, "_cuda_getCurrentRawStream", int)
_current_device = getattr(torch._C, "_cuda_getDevice", int)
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
            if not self._request.wait(timeout.total_seconds()):
                raise PendingError(
                    f"{self._request} has not ended after {timeout.total_seconds():g} s"
                )
        elif device == HOST:
            self._request.finish()
        elif device == _current_device():
            self._request.enqueue_wait(_raw_stream(device), True)
        else:
            with torch.cuda.device(device):
                self._request.enqueue_wait(_raw_stream(device), True)
        return True

    def synchronize(self) -> None:
        self.wait()

    def is_completed(self) -> bool:
        return self._request.wait(0)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> RuntimeError | None:
        try:
            self._request.wait(0)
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
        threading.Thread(target=complete, name="ferry-future", daemon=True).start()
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
        self._lock = threading.Lock()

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


def _is_ready(tensor: Tensor) -> bool:
    """Whether Ferry can take the tensor's own memory, without a closer look."""
    return (
        type(tensor) is Tensor
        and tensor.layout is torch.strided
        and (tensor.is_cuda or tensor.is_cpu)
        and not tensor.is_quantized
        and is_dense(tensor)
    )


def _negative(tag: int) -> InvalidError:
    return InvalidError(f"tag {tag} is negative")


def send(core: _core.Comm, tensors: list[Tensor], peer: int, tag: int) -> Transfer:
    tensor = only(tensors)
    if tag < 0:
        raise _negative(tag)
    if not _is_ready(tensor):
        tensor = plain(tensor).resolve_conj().resolve_neg().contiguous()
    device = tensor.get_device()
    if device != HOST and device != _current_device():  # a default stream's handle names no GPU
        with torch.cuda.device(device):
            return send(core, [tensor], peer, tag)
    stream = None if device == HOST else _raw_stream(device)
    request = core.send(
        tensor.data_ptr(), tensor.nbytes, peer, tag, stream, tensor.untyped_storage()
    )
    return Transfer(request, None, device)


def recv(core: _core.Comm, tensors: list[Tensor], peer: int, tag: int) -> Transfer:
    tensor = dense = only(tensors)
    if tag < 0:
        raise _negative(tag)
    if not _is_ready(tensor):
        tensor = dense = plain(tensor)
        if not is_dense(tensor):
            check_writable(tensor)
            dense = dense_like(tensor)
    device = tensor.get_device()
    if device != HOST and device != _current_device():
        with torch.cuda.device(device):
            return recv(core, tensors, peer, tag)
    stream = None if device == HOST else _raw_stream(device)
    request = core.recv(
        dense.data_ptr(), dense.nbytes, peer, tag, stream, dense.untyped_storage(), True
    )
    if dense is tensor:
        return Transfer(request, tensor, device)
    return StagedReceive(request, tensor, dense, device)
