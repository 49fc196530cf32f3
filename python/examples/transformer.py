"""A small transformer, its data, and the single-process run that the examples are compared with."""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional

import ferry


@dataclass(frozen=True)
class Config:
    steps: int = 20
    layers: int = 8
    width: int = 32
    heads: int = 4
    vocabulary: int = 16
    length: int = 8
    batch: int = 16


class Embedding(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Parameter(0.1 * torch.randn(config.length, config.width))

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.add(self.tokens(tokens), self.positions)


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.width
        self.heads = config.heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return torch.add(x, self.mlp(x))


def layers(config: Config) -> list[nn.Module]:
    """The same weights in every process. The first and last layers include embedding and head."""
    torch.manual_seed(0)
    made: list[nn.Module] = [Block(config) for _ in range(config.layers)]
    head = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, config.vocabulary))
    made[0] = nn.Sequential(Embedding(config), made[0])
    made[-1] = nn.Sequential(made[-1], head)
    return made


def batches(config: Config, device: torch.device) -> Iterator[tuple[Tensor, Tensor]]:
    """Tokens and their successors, in sequences that count upwards in steps of 1 to 3."""
    generator = torch.Generator().manual_seed(1)
    for _ in range(config.steps):
        start = torch.randint(config.vocabulary, (config.batch, 1), generator=generator)
        stride = torch.randint(1, 4, (config.batch, 1), generator=generator)
        tokens = ((start + stride * torch.arange(config.length + 1)) % config.vocabulary).to(device)
        yield tokens[:, :-1].contiguous(), tokens[:, 1:].contiguous()


def loss_of(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def optimizer_for(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.8)


def train_alone(config: Config, device: torch.device) -> Iterator[float]:
    model = nn.Sequential(*layers(config)).to(device)
    optimizer = optimizer_for(model)
    for tokens, targets in batches(config, device):
        optimizer.zero_grad()
        loss = loss_of(model(tokens), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        yield loss.item()


def start(parser: argparse.ArgumentParser) -> tuple[argparse.Namespace, torch.device]:
    """Reads the options, chooses a device and joins the job. Ranks share GPUs if they must."""
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--init-method", default="env://", help="ferry:// under mpirun or srun")
    options = parser.parse_args()
    device = torch.device("cpu")
    if options.device == "cuda":
        device = torch.device("cuda", ferry.launcher_local_rank() % torch.cuda.device_count())
        torch.cuda.set_device(device)
    dist.init_process_group("ferry", init_method=options.init_method)
    return options, device


def report(name: str, losses: Iterable[float], alone: Iterable[float]) -> None:
    for step, (loss, expected) in enumerate(zip(losses, alone, strict=True)):
        print(f"{name} step {step:2}: loss {loss:.7f}, in one process {expected:.7f}", flush=True)
