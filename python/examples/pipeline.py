"""Trains the transformer as a pipeline, on 2 or 4 ranks.

torchrun --nproc-per-node 4 pipeline.py --device cuda
mpirun -n 4 python pipeline.py --init-method ferry://
"""

import argparse
from collections.abc import Iterator

import torch
import torch.distributed as dist
import transformer
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleInterleaved1F1B

STAGES_PER_RANK = {"1f1b": 1, "interleaved": 2}
MICROBATCHES = 8


def train(
    config: transformer.Config,
    device: torch.device,
    kind: str,
    group: dist.ProcessGroup | None = None,
) -> Iterator[Tensor | None]:
    """Yields after each step: the loss on the last rank, and None on the others."""
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    count = size * STAGES_PER_RANK[kind]
    if count > config.layers:
        raise ValueError(f"{config.layers} layers are too few for {count} stages")
    layers = transformer.layers(config)
    cuts = [index * config.layers // count for index in range(count + 1)]
    mine = range(rank, count, size)
    parts = [nn.Sequential(*layers[cuts[i] : cuts[i + 1]]).to(device) for i in mine]
    stages = [
        PipelineStage(part, index, count, device, group=group)
        for index, part in zip(mine, parts, strict=True)
    ]
    schedule = (
        Schedule1F1B(stages[0], MICROBATCHES, transformer.loss_of)
        if kind == "1f1b"
        else ScheduleInterleaved1F1B(list(stages), MICROBATCHES, transformer.loss_of)
    )
    optimizer = transformer.optimizer_for(nn.ModuleList(parts))
    for tokens, targets in transformer.batches(config, device):
        optimizer.zero_grad()
        losses: list[Tensor] = []
        inputs = [tokens] if rank == 0 else []
        schedule.step(*inputs, target=targets if rank == size - 1 else None, losses=losses)
        optimizer.step()
        yield torch.stack(losses).mean().detach() if losses else None


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small transformer as a pipeline.")
    parser.add_argument("--schedule", nargs="+", choices=STAGES_PER_RANK, default=STAGES_PER_RANK)
    options, device = transformer.start(parser)
    config = transformer.Config()
    for kind in options.schedule:
        losses = [loss for loss in train(config, device, kind) if loss is not None]
        if losses:
            transformer.report(kind, map(float, losses), transformer.train_alone(config, device))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
