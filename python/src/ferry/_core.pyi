# Buffers are addresses. A stream is a cudaStream_t, or None for none.
from collections.abc import Callable
from typing import final

VERSION: int
ANY_PEER: int
ANY_TAG: int
INT8: int
UINT8: int
INT16: int
UINT16: int
INT32: int
UINT32: int
INT64: int
UINT64: int
FLOAT8_E4M3: int
FLOAT8_E5M2: int
FLOAT16: int
BFLOAT16: int
FLOAT32: int
FLOAT64: int
SUM: int
PRODUCT: int
MIN: int
MAX: int
AVERAGE: int
BIT_AND: int
BIT_OR: int
BIT_XOR: int
SCALAR_NOW: int
SCALAR_DEFERRED: int

def describe() -> str: ...
def launcher_local_rank() -> int: ...
def address_of(view: memoryview, /) -> int: ...
def create_premul_sum(scalar: int, kind: int, mode: int, /) -> int: ...
def destroy_reduction(op: int, /) -> None: ...

@final
class Request:
    def wait(self, seconds: float, /) -> bool: ...
    def finish(self) -> bool: ...
    def enqueue_wait(self, stream: int, release: bool, /) -> bool: ...
    def cancel(self) -> None: ...
    def message(self) -> tuple[int, int, int, str]: ...

@final
class Comm:
    rank: int
    size: int
    local_rank: int
    local_size: int
    def __new__(
        cls,
        allgather: Callable[[bytes], bytes] | None,
        rank: int,
        size: int,
        timeout_ms: int,
        wait: int,
        /,
    ) -> Comm: ...
    def send(
        self, address: int, size: int, peer: int, tag: int, stream: int | None, owner: object, /
    ) -> Request: ...
    def recv(
        self,
        address: int,
        size: int,
        peer: int,
        tag: int,
        stream: int | None,
        owner: object,
        exact: bool,
        /,
    ) -> Request: ...
    def barrier(self, stream: int | None, /) -> None: ...
    def broadcast(self, stream: int | None, address: int, size: int, root: int, /) -> None: ...
    def gather(self, stream: int | None, send: int, recv: int, size: int, root: int, /) -> None: ...
    def scatter(
        self, stream: int | None, send: int, recv: int, size: int, root: int, /
    ) -> None: ...
    def all_gather(self, stream: int | None, send: int, recv: int, size: int, /) -> None: ...
    def gather_v(
        self, stream: int | None, send: int, recv: int, size: int, sizes: list[int], root: int, /
    ) -> None: ...
    def all_gather_v(
        self, stream: int | None, send: int, recv: int, size: int, sizes: list[int], /
    ) -> None: ...
    def all_to_all_v(
        self, stream: int | None, send: int, recv: int, layout: list[int], /
    ) -> None: ...
    def reduce(
        self, stream: int | None, send: int, recv: int, count: int, kind: int, op: int, root: int, /
    ) -> None: ...
    def all_reduce(
        self, stream: int | None, send: int, recv: int, count: int, kind: int, op: int, /
    ) -> None: ...
    def reduce_scatter(
        self, stream: int | None, send: int, recv: int, count: int, kind: int, op: int, /
    ) -> None: ...
    def check(self) -> None: ...
    def reap(self) -> None: ...
    def dump(self) -> str: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...
