"""Start-up: Ferry's through a store, and a store's through Ferry."""

import hashlib
import os
import secrets
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from .._communicator import Communicator
from .._errors import BootstrapError, InvalidError
from ._voice import list_ranks

_PIECE_BYTES = 1 << 20  # a TCPStore refuses long values
_SUSPICIOUS_SECONDS = 0.02  # after which a stale token is worth looking for


class StoreAllgather:
    """The allgather of one communicator's start. It polls, so that Ctrl-C can end it. Rank 0
    collects the parts and posts the whole, so that no other rank deals with a key for each.

    A store outlives its groups and even its processes, and PyTorch gives a new group an old one's
    prefix. So each rank posts a fresh token, under which rank 0 answers with a digest of all the
    tokens, and the data goes under that `name`. If rank 0 has read a stale token, the data stays
    incomplete, and it answers again.
    """

    def __init__(
        self,
        store: dist.Store,
        rank: int,
        size: int,
        timeout: timedelta,
        explain: Callable[[str], str],
    ) -> None:
        self._store: Any = store  # its stubs lack multi_set, and values that are bytes
        self._rank, self._size, self._explain = rank, size, explain
        self._seconds = timeout.total_seconds()
        self.name = self._written = ""
        self._round = 0
        self._token = secrets.token_hex(8)
        store.set(f"ferry/token/{rank}", self._token)

    def __call__(self, mine: bytes) -> bytes:
        start, waited = time.monotonic(), 0.0
        while (whole := self._try(mine, waited > _SUSPICIOUS_SECONDS)) is None:
            waited = time.monotonic() - start
            if waited > self._seconds:
                problem = f"{self._absent()} did not arrive within {waited:.0f} s"
                raise BootstrapError(self._explain(problem))
            time.sleep(min(0.00005 + waited / 10, 0.1))
        self._round += 1
        return whole

    def each(self, mine: bytes) -> list[bytes]:
        whole = self(mine)
        return [whole[at : at + len(mine)] for at in range(0, len(whole), len(mine))]

    def _keys(self, name: str) -> list[str]:
        return [f"ferry/{name}/{rank}" for rank in range(self._size)]

    def _try(self, mine: bytes, suspicious: bool) -> bytes | None:
        store = self._store
        if not self.name or (suspicious and self._round == 0):
            (self._read_answer if self._rank else self._answer)()
        if not self.name:
            return None
        folder = f"{self.name}/{self._round}"
        if folder != self._written:
            self._written = folder
            store.set(f"ferry/{folder}/{self._rank}", mine)
        starts = range(0, max(len(mine) * self._size, 1), _PIECE_BYTES)
        pieces = [f"ferry/{folder}/whole/{at}" for at in starts]
        if self._rank:
            return b"".join(store.multi_get(pieces)) if store.check(pieces) else None
        if not store.check(parts := self._keys(folder)):
            return None
        whole = b"".join(store.multi_get(parts))
        store.multi_set(pieces, [whole[at : at + _PIECE_BYTES] for at in starts])
        return whole

    def _answer(self) -> None:
        keys = self._keys("token")
        if not self.name and not self._store.check(keys):
            return
        tokens = [bytes(token).decode() for token in self._store.multi_get(keys)]
        name = hashlib.sha256("".join(tokens).encode()).hexdigest()[:32]
        if name != self.name:
            self.name = name
            self._store.multi_set([f"ferry/to/{token}" for token in tokens], [name] * self._size)

    def _read_answer(self) -> None:
        key = f"ferry/to/{self._token}"
        if self.name or self._store.check([key]):
            self.name = self._store.get(key).decode()

    def _absent(self) -> str:
        keys = self._keys(self._written or "token")
        ranks = [rank for rank, key in enumerate(keys) if not self._store.check([key])]
        return f"{list_ranks(ranks or [0])} of {self._size}"


def _serve(comm: Communicator, timeout: timedelta) -> dist.Store:
    """Starts a store on a free port, and tells the other ranks where it is."""
    if comm.local_size == comm.size:
        host, listener = "127.0.0.1", socket.create_server(("127.0.0.1", 0))
        port, descriptor = listener.getsockname()[1], listener.detach()
    else:
        host, port, descriptor = os.environ.get("MASTER_ADDR") or socket.gethostname(), 0, None
    store = dist.TCPStore(
        host, port, comm.size, True, timeout, wait_for_workers=False, master_listen_fd=descriptor
    )
    for peer in range(1, comm.size):
        comm.send(f"{host} {store.port}".encode(), peer)
    return store


def _connect(comm: Communicator, timeout: timedelta) -> dist.Store:
    text = bytearray(512)
    length = comm.recv(text, 0, exact=False).nbytes
    host, port = text[:length].decode().split()
    return dist.TCPStore(host, int(port), comm.size, False, timeout)


def rendezvous(url: str, timeout: timedelta | None) -> tuple[dist.Store, int, int]:
    """The init method "ferry://", which takes the rank and the size from the launcher."""
    timeout = timeout or dist.constants.default_pg_timeout
    given = dict(parse_qsl(urlparse(url).query))
    with Communicator(timeout=timeout.total_seconds()) as comm:
        for name, value in ("rank", comm.rank), ("world_size", comm.size):
            if int(given.get(name, -1)) not in (-1, value):
                raise InvalidError(
                    f"{name} is given as {given[name]}, but the launcher's is {value}"
                )
        store = _serve(comm, timeout) if comm.rank == 0 else _connect(comm, timeout)
        return store, comm.rank, comm.size
