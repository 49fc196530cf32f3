"""Each of two ranks runs these tests, with a new communicator for each."""

from collections.abc import Iterator

import pytest

import ferry


@pytest.fixture(scope="session")
def world() -> Iterator[ferry.Communicator]:
    with ferry.Communicator() as comm:
        yield comm


@pytest.fixture
def comm(world: ferry.Communicator) -> Iterator[ferry.Communicator]:
    def swap(mine: bytes) -> bytes:
        theirs = bytearray(len(mine))
        world.isend(mine, 1 - world.rank)
        world.recv(theirs)
        return mine + theirs if world.rank == 0 else bytes(theirs) + mine

    with ferry.Communicator(allgather=swap, rank=world.rank, size=2) as made:
        yield made
        swap(b"done")
