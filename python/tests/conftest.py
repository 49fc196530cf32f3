"""Starts the selected tests' jobs ahead of them, FERRY_TEST_JOBS at a time."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from jobs import Job, Outcome

Started = dict[Job, Future[Outcome]]
# As pytest and tests/harness/unittests.py print it: a count, a place and a reason.
_SKIP = re.compile(r"^(?:SKIPPED \[(\d+)\]|skip) (.*?): (.*)", re.MULTILINE)


def _job_of(item: pytest.Item) -> Job | None:
    """None for a test that starts no job, or that this host cannot run."""
    job = getattr(getattr(item, "callspec", None), "params", {}).get("job")
    return job if job and not job.lacks() and not item.get_closest_marker("skip") else None


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Whoever asks for the GPU's tests with `-m gpu` gets a failure if there is none."""
    if config.option.markexpr != "gpu" and not os.access("/dev/nvidiactl", os.F_OK):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="there is no GPU"))


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """A job that passes may have skipped tests of its own. Every rank prints the same lines."""
    for report in terminalreporter.stats.get("passed", []):
        reasons: Counter[str] = Counter()
        for count, _, reason in dict.fromkeys(_SKIP.findall(report.capstdout)):
            reasons[reason] += int(count or 1)
        for reason, count in reasons.items():
            terminalreporter.write_line(f"SKIPPED [{count}] inside {report.head_line}: {reason}")


@pytest.fixture(scope="session")
def started(request: pytest.FixtureRequest) -> Iterator[Started]:
    jobs = dict.fromkeys(job for item in request.session.items if (job := _job_of(item)))
    pool = ThreadPoolExecutor(int(os.environ.get("FERRY_TEST_JOBS", "2")))
    yield {job: pool.submit(job.run) for job in jobs}
    pool.shutdown(cancel_futures=True)


@pytest.fixture
def outcome(job: Job, started: Started) -> Outcome:
    if job.lacks():
        pytest.skip(f"there is no {job.lacks()}")
    result = started[job].result()
    print(result)
    return result
