"""The comparison of types and shapes that TORCH_DISTRIBUTED_DEBUG=DETAIL asks for."""

import contextlib
import hashlib
import threading
from collections.abc import Sequence
from datetime import timedelta

import torch
from torch import Tensor

from .. import _core
from .._communicator import Communicator
from .._errors import Error, SizeError
from . import _collectives as plan
from . import _transfers
from ._runner import Runner
from ._tensors import plain
from ._transfers import Transfer
from ._voice import Voice

_TEXT_BYTES = 256


def _describe(typed: Sequence[Tensor], shaped: Sequence[Tensor]) -> str:
    text = ", ".join(dict.fromkeys(str(tensor.dtype) for tensor in typed))
    if shaped:
        text += " of shape " + ", ".join(str(tuple(tensor.shape)) for tensor in shaped)
    if len(text) > _TEXT_BYTES:
        text = f"{text[: _TEXT_BYTES - 32]}... ({hashlib.sha256(text.encode()).hexdigest()[:16]})"
    return text


def _is_capturing(tensor: Tensor) -> bool:
    """Nothing on the host would happen again at a replay."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


class Checker:
    """A description of each send goes ahead of it, through a second communicator."""

    def __init__(self, core: _core.Comm, runner: Runner, voice: Voice) -> None:
        self._core, self._runner, self._voice = core, runner, voice
        proposal = core.propose(list(range(core.size)), -1, 0)
        contexts = [int(text) for text in self._all_gather(str(proposal[1] if proposal else 0), 0)]
        if not proposal or not all(contexts):
            raise Error(voice.explain("a rank cannot make the communicator that DETAIL needs"))
        proposal[0].accept(contexts)
        self.notes = Communicator._around(proposal[0])
        self._unchecked: list[CheckedReceive] = []  # in the order of their posts
        self._lock = threading.RLock()

    def _all_gather(self, mine: str, timeout_ms: int) -> list[str]:
        tensor = torch.frombuffer(bytearray(mine.ljust(_TEXT_BYTES).encode()), dtype=torch.uint8)
        rows = plan.all_gather_now(self._core, self._runner, tensor, timeout_ms)
        return [bytes(row).decode().rstrip() for row in rows.tolist()]

    def compare(self, typed: Sequence[Tensor], shaped: Sequence[Tensor], timeout_ms: int) -> None:
        """Raises on every rank, before the collective starts, unless all describe it alike."""
        if not typed or _is_capturing(typed[0]):
            return
        texts = self._all_gather(_describe(typed, shaped), timeout_ms)
        for rank, text in enumerate(texts):
            if text != texts[0]:
                problem = f"the ranks disagree: rank 0 has {texts[0]}, but rank {rank} has {text}"
                raise SizeError(self._voice.explain(problem))

    def send(self, tensor: Tensor, peer: int, tag: int) -> Transfer:
        tensor = plain(tensor)
        with self._lock:
            if not _is_capturing(tensor):
                self.notes.isend(_describe([tensor], [tensor]).encode(), peer, tag)
            return _transfers.send(self._core, tensor, peer, tag, labelled=False)

    def recv(self, tensor: Tensor, peer: int, tag: int) -> Transfer:
        with self._lock:
            transfer = _transfers.recv(self._core, tensor, peer, tag)
            if _is_capturing(tensor):
                return transfer
            self._unchecked.append(checked := CheckedReceive(self, transfer, tensor, peer, tag))
            return checked

    def check(self, receive: "CheckedReceive") -> None:
        """For one that has ended. The earlier ones that could have taken its message have matched
        too, and those of the same sender come first among its descriptions."""
        source = receive.source_rank()
        with self._lock:
            while receive in self._unchecked:
                first = next(each for each in self._unchecked if each.took(source, receive.tag))
                first.sent = self._next_note(source, receive.tag)
                self._unchecked.remove(first)
        if receive.sent not in (None, receive.expected):
            problem = (
                f"rank {source} has sent {receive.sent}, but the receive has {receive.expected}"
            )
            raise SizeError(self._voice.explain(problem))

    def _next_note(self, peer: int, tag: int) -> str | None:
        """None for a message that was sent through the group's communicator itself."""
        text = bytearray(_TEXT_BYTES)
        with contextlib.suppress(Error):
            request = self.notes.irecv(text, peer, tag, exact=False)
            request.cancel()
            length = request.wait().nbytes
            return text[:length].decode()
        return None


class CheckedReceive(Transfer):
    """Its waits block the host, also for a CUDA tensor."""

    def __init__(
        self, checker: Checker, transfer: Transfer, tensor: Tensor, peer: int, tag: int
    ) -> None:
        super().__init__(transfer._request, tensor, transfer._device)
        self._checker, self._transfer, self._peer, self.tag = checker, transfer, peer, tag
        self.expected = _describe([tensor], [tensor])
        self.sent: str | None = None

    def took(self, source: int, tag: int) -> bool:
        if tag != self.tag or self._peer != _core.ANY_PEER:
            return (self._peer, self.tag) == (source, tag)
        with contextlib.suppress(Error):
            self._request.finish()
        return self._request.message()[0] == source

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout:
            self._request.wait(timeout.total_seconds())
        self._request.finish()
        self._checker.check(self)
        return self._transfer.wait()

    def is_completed(self) -> bool:
        if self._request.test():
            self._checker.check(self)
            return self._transfer.is_completed()
        return False
