"""Gets a group its communicator: a share of an older group's engine, or else a new engine."""

import os
from collections.abc import Iterable
from datetime import timedelta
from typing import Literal, NamedTuple

import torch
import torch.distributed as dist

from .. import _core
from .._communicator import Communicator, milliseconds, wait_mode
from ._store import StoreAllgather
from ._voice import Voice

_NAME_BYTES = 32  # of StoreAllgather.name


class Engine(NamedTuple):
    """The connections and threads behind a group."""

    name: str
    circumstances: object  # that it was made in


class Candidate(NamedTuple):
    """An older group, and the new one's members as ranks of that."""

    engine: Engine
    core: _core.Comm
    ranks: list[int]


def _circumstances() -> object:
    """An engine takes its settings, and chooses its routes, once."""
    settings = {
        name: os.environ[name] for name in os.environ if name.startswith(("FERRY_", "UCX_"))
    }
    return settings, torch.cuda.current_device() if torch.cuda.is_initialized() else None


def start(
    store: dist.Store,
    rank: int,
    size: int,
    timeout: timedelta,
    wait: Literal["park", "poll"] | None,
    voice: Voice,
    candidates: Iterable[Candidate],
) -> tuple[Communicator, Engine, dist.Store]:
    """Also returns a part of the store that nobody has used."""
    # PyTorch always passes a timeout, so its default is the only sign that none was chosen.
    unchosen = timeout == dist.constants.default_pg_timeout and os.environ.get("FERRY_TIMEOUT")
    seconds = None if unchosen else timeout.total_seconds()
    now, terms = _circumstances(), (milliseconds(seconds), wait_mode(wait))
    allgather = StoreAllgather(store, rank, size, timeout, voice.explain)

    proposals = (
        (each.engine, proposal)
        for each in candidates
        if each.engine.circumstances == now and (proposal := each.core.propose(each.ranks, *terms))
    )
    engine, (part, context) = next(proposals, (Engine("-" * _NAME_BYTES, now), (None, 0)))
    offers = allgather.each(f"{engine.name}{context:08x}".encode())
    if part and all(offer.startswith(engine.name.encode()) for offer in offers):
        part.accept([int(offer[_NAME_BYTES:], 16) for offer in offers])
        made = Communicator._around(part)
    else:
        del part, proposals
        engine = Engine(allgather.name, now)
        made = Communicator(timeout=seconds, wait=wait, allgather=allgather, rank=rank, size=size)
    made._core.serve_group(voice)
    return made, engine, dist.PrefixStore(f"ferry/{allgather.name}/group", store)
