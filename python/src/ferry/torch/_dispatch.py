"""Takes a call through PyTorch's dispatcher when something there must have it: a tool that is
watching, or the backend of another device. Other calls save themselves that detour."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

# Older releases let no class derive from Backend, and so the dispatcher cannot reach Ferry.
_HAS_ADAPTER = hasattr(c10d, "FlightRecorderHook")
OLD_NAMES = {
    "all_gather_single": "_allgather_base",
    "all_gather_single_coalesced": "allgather_into_tensor_coalesced",
    "all_to_all_single": "alltoall_base",
    "gather_single": "gather_into_tensor",
    "reduce_scatter_single": "_reduce_scatter_base",
    "reduce_scatter_single_coalesced": "reduce_scatter_tensor_coalesced",
}
_ADAPTED = (
    *("send", "recv", "recv_anysource", "barrier", "broadcast", "allreduce", "allreduce_coalesced"),
    *("reduce", "allgather", "allgather_coalesced", "gather", "scatter", "reduce_scatter"),
    "alltoall",
    *(name for name in OLD_NAMES if name != "gather_single"),
)
_TAG_LIMIT = 1 << 31  # of the dispatcher's calls

count_modes = torch._C._len_torch_dispatch_stack
is_profiling = torch._C._autograd._profiler_enabled
profiled = torch._C._profiler._RecordFunctionFast


class _Issued(threading.local):
    works: list[dist.Work] | None = None  # of the call that this thread has in the dispatcher


_issued = _Issued()


def tensors_in(arguments: object) -> Iterator[Tensor]:
    if isinstance(arguments, Tensor):
        yield arguments
    elif isinstance(arguments, list | tuple):
        for argument in arguments:
            yield from tensors_in(argument)


def _adapted(name: str) -> Callable[..., dist.Work]:
    def call(self: "_Adapter", *arguments: object) -> dist.Work:
        group = self.group()
        work: dist.Work = getattr(type(group), name).__wrapped__(group, *arguments)
        if _issued.works is not None:
            _issued.works.append(work)
        elif not getattr(arguments[-1], "asyncOp", True):  # a traced graph has no wait of its own
            work.wait()
        return work

    return call


class _Adapter(c10d.Backend):
    """Leads the dispatcher back to the group."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        super().__init__(group.rank(), group.size())
        self.group = weakref.ref(group)
        self._options = c10d.Backend.Options("ferry")

    def getBackendName(self) -> str:
        return "ferry"

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options


for _name in _ADAPTED:
    setattr(_Adapter, _name, _adapted(_name))


def _is_recording() -> bool:
    size = os.environ.get("TORCH_FR_BUFFER_SIZE") or os.environ.get("TORCH_NCCL_TRACE_BUFFER_SIZE")
    return bool(size and size.isdecimal() and int(size))


def _register(group: dist.ProcessGroup, backend: c10d.Backend, name: str, *devices: str) -> None:
    kind = dist.Backend.backend_type_map.get(name, dist.ProcessGroup.BackendType.CUSTOM)
    for device in devices:
        group._register_backend(torch.device(device), kind, backend)
    group._set_default_backend(kind)


class Router:
    """PyTorch's own kind of group does the dispatching, so there is one behind Ferry's."""

    def __init__(self, group: dist.ProcessGroup, store: dist.Store) -> None:
        self._store, self._rank, self._size = store, group.rank(), group.size()
        self.detours = False  # whether every call must come here
        self.backends: dict[str, c10d.Backend] = {}  # of the devices that Ferry does not serve
        self.backend_names: dict[str, str] = {}
        self.others: dict[str, dist.ProcessGroup] = {}
        self._recorder: Any = None
        self._adapter = _Adapter(group) if _HAS_ADAPTER else None
        self._own: dist.ProcessGroup | None = None
        if self._adapter:
            self._own = dist.ProcessGroup(store, self._rank, self._size)
            for each in self._own, group:  # PyTorch's C++ expects a backend in a group with devices
                _register(each, self._adapter, "ferry", "cpu", "cuda")

    def hand_over(self, device: str, name: str, backend: c10d.Backend) -> None:
        self.backends[device], self.backend_names[device] = backend, name
        self.others[device] = dist.ProcessGroup(self._store, self._rank, self._size)
        _register(self.others[device], backend, name, device)
        self.detours = True

    def introduce(self, name: Any, description: str, ranks: list[int]) -> None:  # noqa: ANN401
        for group in filter(None, (self._own, *self.others.values())):
            group._set_group_name(name)
            group._set_group_desc(description)
        if self._own and self._adapter and not self._recorder and _is_recording():
            self._adapter.options.global_ranks_in_group = ranks
            self._recorder = c10d.FlightRecorderHook.attach(self._own)
            self.detours = True

    def close(self) -> None:
        if self._recorder:
            self._recorder.remove()
        for group in self.others.values():
            group.shutdown()

    def call(
        self,
        name: str,
        direct: Callable[[], dist.Work],
        arguments: tuple[Any, ...],
        keywords: Mapping[str, Any],
    ) -> dist.Work:
        everything = (*arguments, *keywords.values())
        tensors = list(tensors_in(everything))
        if other := self.others.get(_device_of(tensors, everything)):
            method = getattr(other, name, None) or getattr(other, OLD_NAMES[name])
            work: dist.Work = method(*arguments, **keywords)
            return work
        with profiled(f"ferry:{name}", tensors):
            fits = not any(type(number) is int and number >= _TAG_LIMIT for number in everything)
            if not (self._own and (self._recorder or count_modes()) and name in _ADAPTED and fits):
                return direct()
            # What the dispatcher returns passes on only a Work's `wait` and `get_future`.
            outer, _issued.works = _issued.works, []
            try:
                work = getattr(self._own, name)(*arguments, **keywords)
                return _issued.works[-1] if _issued.works else work
            finally:
                _issued.works = outer


def _device_of(tensors: list[Tensor], arguments: tuple[object, ...]) -> str:
    """A barrier has its device in its options."""
    device = tensors[0].device if tensors else arguments and getattr(arguments[0], "device", None)
    return device.type if device else "cpu"
