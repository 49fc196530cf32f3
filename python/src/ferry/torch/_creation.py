"""Makes the group that init_process_group or new_group asks for."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch
import torch.distributed as dist

from .._errors import UnsupportedError
from ._group import ProcessGroupFerry


def _other_backends(config: Any, unfinished: Any) -> dict[str, tuple[str, Any]]:  # noqa: ANN401
    """For each device that is not Ferry's, the backend's name, and the backend if it is made."""
    if config is None or unfinished is None:
        return {}
    made = {device.type: unfinished._get_backend(device) for device in unfinished._device_types}
    others = {}
    for kind, name in config.get_device_backend_map().items():
        if name not in ("ferry", "gloo") and kind not in made:
            raise UnsupportedError(f'"{kind}:{name}" must come before "ferry" in the string')
        if name != "ferry":
            others[kind] = str(name), made.get(kind)
    return others


def create(request: Any, options: object, helper: Mapping[str, Any]) -> ProcessGroupFerry:  # noqa: ANN401
    """`helper` has the variables of the function of PyTorch that is asking.

    PyTorch tells a backend neither the `device_id` nor the other backends of a string such as
    "cpu:gloo,cuda:ferry". It drops those that it has made, and makes no more, once it has been
    given a whole group.
    """
    device: Any = helper.get("device_id")
    others = _other_backends(helper.get("backend_config"), helper.get("pg"))
    if dist.is_initialized() and isinstance(dist.group.WORLD, ProcessGroupFerry):
        dist.group.WORLD._runner.check_process()

    bound = device is not None and device.type not in others
    with torch.cuda.device(device) if bound and device.type == "cuda" else contextlib.nullcontext():
        group = ProcessGroupFerry(
            request.store,
            request.group_rank,
            request.group_size,
            request.timeout,
            ranks=request.global_ranks_in_group,
            options=options,
        )
    if bound:
        group.bound_device_id = device
    for kind, (name, backend) in others.items():
        group._hand_over(kind, name, backend)
    return group
