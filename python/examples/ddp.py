"""Trains the transformer with DistributedDataParallel, on a number of ranks that divides 16.

torchrun --nproc-per-node 4 ddp.py --device cuda
mpirun -n 4 python ddp.py --init-method ferry://
"""

import argparse
from collections.abc import Iterator

import torch
import torch.distributed as dist
import transformer
from torch import Tensor, nn


def train(config: transformer.Config, device: torch.device) -> Iterator[Tensor]:
    """Yields each step's loss over the whole batch."""
    rank, size = dist.get_rank(), dist.get_world_size()
    if config.batch % size:
        raise ValueError(f"a batch of {config.batch} cannot be split among {size} ranks")
    # Small buckets, so that even this model reduces some gradients while it computes others.
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(*transformer.layers(config)).to(device), bucket_cap_mb=0.1
    )
    optimizer = transformer.optimizer_for(model)
    for tokens, targets in transformer.batches(config, device):
        optimizer.zero_grad()
        loss = transformer.loss_of(model(tokens.chunk(size)[rank]), targets.chunk(size)[rank])
        torch.autograd.backward(loss)
        optimizer.step()
        mean = loss.detach()
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        yield mean


def main() -> None:
    _, device = transformer.start(argparse.ArgumentParser(description="Trains with DDP."))
    config = transformer.Config()
    losses = list(train(config, device))
    if dist.get_rank() == 0:
        transformer.report("ddp", map(float, losses), transformer.train_alone(config, device))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
