"""Imports PyTorch, MPI and Ferry in the order given, and then uses all three side by side."""

import argparse
import importlib

MODULES = ("torch", "mpi4py.MPI", "ferry")


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("order", nargs=len(MODULES), choices=MODULES)
    parser.add_argument("--init-method")
    options = parser.parse_args()
    loaded = {name: importlib.import_module(name) for name in options.order}
    torch, mpi, ferry = (loaded[name] for name in MODULES)
    dist, world = torch.distributed, mpi.COMM_WORLD

    def allgather(mine: bytes) -> bytes:
        return b"".join(world.allgather(mine))

    def payload(rank: int) -> object:
        return torch.arange(1 << 18) * world.size + rank

    dist.init_process_group("ferry", init_method=options.init_method)
    assert (dist.get_rank(), dist.get_world_size()) == (world.rank, world.size)
    after, before = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    mine = payload(world.rank)
    direct, backend = (torch.full_like(mine, -1) for _ in range(2))
    with ferry.Communicator(allgather=allgather, rank=world.rank, size=world.size) as comm:
        sends = [comm.isend(mine, after), dist.isend(mine, after)]
        assert torch.equal(world.sendrecv(mine, after, source=before), payload(before))
        comm.recv(direct, before)
        dist.recv(backend, before)
        for send in sends:
            send.wait()
    assert torch.equal(direct, payload(before)) and torch.equal(backend, payload(before))
    dist.destroy_process_group()
    assert world.allreduce(1) == world.size
    print("all three work")


if __name__ == "__main__":
    main()
