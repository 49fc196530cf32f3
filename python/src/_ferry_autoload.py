"""The entry point through which `import torch` learns of Ferry.

Any exception here would break that import, so this module stands outside the package, and neither
libferry nor UCX is loaded until a process group asks for them.
"""

import sys
from collections.abc import Iterator
from typing import Any


def _create_group(options: Any, backend_options: object) -> Any:  # noqa: ANN401
    from ferry.torch._creation import create

    return create(options, backend_options, sys._getframe(1).f_locals)


def _rendezvous(url: str, **keywords: Any) -> Iterator[tuple[Any, int, int]]:  # noqa: ANN401
    from ferry.torch._store import rendezvous

    yield rendezvous(url, keywords.get("timeout"))


def register() -> None:
    """Registers the backend "ferry" and the init method "ferry://". It may be called again."""
    import torch.distributed as dist

    if dist.is_available() and "FERRY" not in dist.Backend._plugins:
        dist.Backend.register_backend(
            "ferry", _create_group, extended_api=True, devices=["cpu", "cuda"]
        )
        dist.register_rendezvous_handler("ferry", _rendezvous)
