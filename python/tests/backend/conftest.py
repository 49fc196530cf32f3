"""Each of three ranks runs these tests. Each test has a new default group, on one store."""

from collections.abc import Iterator

import pytest
import torch
import torch.distributed as dist
from support import CUDA, DEVICE, RANK, SIZE, TIMEOUT, meet, new_group, synchronize


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """Prints a failure at once, since the job may be ended before pytest's summary."""
    if report.failed:
        print(f"\n{report.nodeid} failed in its {report.when}:\n{report.longreprtext}")
        print(report.capstderr)


@pytest.fixture(scope="session")
def store() -> dist.Store:
    """The ranks meet here once they have started, which may take longer than TIMEOUT."""
    torch.ones(1, device=DEVICE)
    made = dist.FileStore("store", SIZE)
    meet(made)
    return made


@pytest.fixture(autouse=True)
def world(store: dist.Store, request: pytest.FixtureRequest) -> Iterator[None]:
    device = torch.device("cuda", 0) if CUDA else None
    dist.init_process_group(
        "ferry", store=store, rank=RANK, world_size=SIZE, timeout=TIMEOUT, device_id=device
    )
    failures = request.session.testsfailed
    yield
    try:
        if request.session.testsfailed == failures:
            synchronize()
            dist.barrier()
            dist.destroy_process_group()
    finally:
        # A rank that failed aborts, so that the others go on to the next test too.
        if dist.is_initialized():
            dist.distributed_c10d._abort_process_group()


@pytest.fixture
def group() -> dist.ProcessGroup:
    """A second group of all ranks, for a test that breaks it."""
    return new_group()
