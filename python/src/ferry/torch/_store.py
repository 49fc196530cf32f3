"""Start-up: Ferry's through a store, and a store's through Ferry."""

import hashlib
import os
import secrets
import socket
import time
from datetime import timedelta
from urllib.parse import parse_qsl, urlparse

import torch.distributed as dist

from .._communicator import Communicator
from .._errors import BootstrapError, InvalidError


class StoreAllgather:
    """The allgather of one communicator's start. It polls, so that Ctrl-C can end it.

    A store outlives its groups and even its processes, and PyTorch gives a new group an old one's
    prefix. So each rank posts a fresh token, and the data goes under a digest of all the tokens.
    A rank that has read a stale token finds that digest incomplete, and reads them again.
    """

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        self._store, self._rank, self._size = store, rank, size
        self._seconds = timeout.total_seconds()
        self._digest = self._written = ""
        self._round = 0
        self._tokens = self._keys("token")
        store.set(self._tokens[rank], secrets.token_hex(8))

    def __call__(self, mine: bytes) -> bytes:
        start = time.monotonic()

        def pause(keys: list[str]) -> None:
            waited = time.monotonic() - start
            if waited > self._seconds:
                raise BootstrapError(f"{self._absent(keys)} did not arrive within {waited:.0f} s")
            time.sleep(min(0.0002 + waited / 10, 0.1))

        while self._round == 0 and not self._store.check(self._tokens):
            pause(self._tokens)
        while not self._store.check(keys := self._contribute(mine)):
            pause(keys)
        self._round += 1
        return b"".join(self._store.multi_get(keys))

    def _keys(self, name: str) -> list[str]:
        return [f"ferry/{name}/{rank}" for rank in range(self._size)]

    def _contribute(self, mine: bytes) -> list[str]:
        """Returns the keys to wait for."""
        if self._round == 0:
            tokens = b"".join(self._store.multi_get(self._tokens))
            self._digest = hashlib.sha256(tokens).hexdigest()[:32]
        keys = self._keys(f"{self._digest}/{self._round}")
        if keys[self._rank] != self._written:
            self._written = keys[self._rank]
            self._store.set(self._written, mine)  # type: ignore[arg-type]
        return keys

    def _absent(self, keys: list[str]) -> str:
        ranks = [f"rank {r}" for r in range(self._size) if not self._store.check([keys[r]])]
        more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
        return f"{', '.join(ranks[:8])}{more} of {self._size}"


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
