"""Runs a training example in which rank 1 is killed after its third step."""

import argparse
import importlib
import os
import signal

import torch.distributed as dist


def main() -> None:
    transformer = importlib.import_module("transformer")
    parser = argparse.ArgumentParser()
    parser.add_argument("example")
    options, device = transformer.start(parser)
    schedule = ["1f1b"] if options.example == "pipeline" else []
    example = importlib.import_module(options.example)
    for step, _ in enumerate(example.train(transformer.Config(steps=1000), device, *schedule)):
        if step == 2 and dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
