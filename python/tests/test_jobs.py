"""Whole jobs, as a user starts them. Starting PyTorch is slow, so each job checks many things."""

import itertools
import re
import signal

import pytest
from imports import MODULES
from jobs import EXAMPLES, TESTS, Job, Outcome

ONE_QUEUE = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
EXPANDABLE = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
STAGED = {"FERRY_ROUTE": "staged"}
MPI_ON_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_opal_common_ucx_tls": "any",
    "OMPI_MCA_opal_common_ucx_devices": "any",
    "OMPI_MCA_btl": "self",
}
HOSTS = TESTS.parents[1] / "tests" / "launch" / "test_hosts.py"
SKIPPED = 77


def each(*jobs: Job) -> pytest.MarkDecorator:
    gpu = [pytest.mark.gpu]
    return pytest.mark.parametrize(
        "job", [pytest.param(j, id=j.name, marks=gpu if "cuda" in j.name else []) for j in jobs]
    )


def suite(folder: str, ranks: int, name: str, environment: dict[str, str] | None = None) -> Job:
    """Every rank runs the tests of `folder`, in step with the others."""
    device = name.partition("-")[0]
    options = ("-v", "-rsfE", "--tb=short", "--durations=3", "-o", "faulthandler_timeout=30")
    arguments = ("-m", "pytest", *options, f"--confcutdir={TESTS / folder}", str(TESTS / folder))
    environment = {"FERRY_TEST_DEVICE": device, **(environment or {})}
    return Job(f"{folder}-{name}", "plain", ranks, arguments, environment)


def example(script: str, launcher: str, ranks: int, name: str) -> Job:
    arguments = (str(EXAMPLES / f"{script}.py"), "--device", name.partition("-")[0])
    environment = ONE_QUEUE if "one-queue" in name else {}
    return Job(f"{script}-{launcher}-{ranks}-{name}", launcher, ranks, arguments, environment)


def killing(script: str, device: str) -> Job:
    arguments = (str(TESTS / "victim.py"), script, "--device", device)
    return Job(f"{script}-{device}", "plain", 4, arguments)


def scene(
    case: str, name: str, environment: dict[str, str] | None = None, modules: tuple[str, ...] = ()
) -> Job:
    arguments = (str(TESTS / "scenes.py"), case)
    return Job(f"{case}-{name}", "plain", 2, arguments, environment or {}, modules)


def importing(order: tuple[str, ...]) -> Job:
    arguments = (str(TESTS / "imports.py"), *order)
    return Job("-".join(order), "mpirun", 2, arguments, MPI_ON_UCX, modules=("mpi4py",))


@each(
    suite("backend", 3, "cpu"),
    suite("direct", 2, "cpu"),
    suite("backend", 3, "cuda"),
    suite("backend", 3, "cuda-expandable-one-queue", EXPANDABLE | ONE_QUEUE),
    suite("backend", 3, "cuda-staged", STAGED),
    suite("direct", 2, "cuda"),
)
def test_suite(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0] * job.ranks
    assert all(re.search(r"\b\d+ passed", log) for log in outcome.logs)


@each(
    example("pipeline", "torchrun", 2, "cpu"),
    example("pipeline", "mpirun", 4, "cpu"),
    example("ddp", "mpirun", 2, "cpu"),
    example("ddp", "torchrun", 4, "cpu"),
    example("pipeline", "torchrun", 2, "cuda"),
    example("pipeline", "mpirun", 4, "cuda-one-queue"),
    example("ddp", "mpirun", 2, "cuda"),
    example("ddp", "torchrun", 4, "cuda-one-queue"),
)
def test_training_matches_one_process(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0]
    for kind in ["ddp"] if job.name.startswith("ddp") else ["1f1b", "interleaved"]:
        rows = re.findall(rf"{kind} step +\d+: loss (\S+), in one process (\S+)", outcome.logs[0])
        losses, alone = ([float(row[column]) for row in rows] for column in (0, 1))
        assert len(losses) == 20
        assert losses == pytest.approx(alone, rel=1e-4)
        assert losses[-1] < 0.7 * losses[0]


@each(*(killing(script, device) for device in ("cpu", "cuda") for script in ("pipeline", "ddp")))
def test_survivors_name_a_killed_rank(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [1, -signal.SIGKILL, 1, 1]
    for rank in 0, 2, 3:
        assert re.search(r"(PeerError|RuntimeError): .*\brank 1\b", outcome.logs[rank])


@each(*(Job(n, "plain", 3, (str(TESTS / "members.py"), n)) for n in ("replace", "shrink_group")))
def test_survivors_go_on(job: Job, outcome: Outcome) -> None:
    if skip := re.search(r"(?m)^skip .*?: (.*)", outcome.logs[0]):
        pytest.skip(skip[1])
    assert outcome.codes == [0, -signal.SIGKILL, 0]


@each(
    scene("overlap", "cuda"),
    scene("overlap", "cuda-one-queue", ONE_QUEUE),
    scene("graph", "cuda"),
    scene("async_save", "cuda"),
    scene("dead_peer", "cuda"),
    scene("dead_peer_posted", "cuda"),
    scene("compiled", "cuda", modules=("triton",)),
)
def test_scene(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0, 0]
    assert "the scene has passed" in outcome.logs[0]


@each(Job("cpu", "plain", 1, (str(TESTS / "endings.py"),)))
def test_the_ways_in_which_a_program_ends(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0]
    assert sorted(re.findall(r"^rank \d, (.*)", outcome.logs[0], re.MULTILINE)) == [
        "early_handler: the sum is 2",
        "early_handler: the sum is 2",
        "exit: PeerError",
        "exit_after_send: got 7",
        "plain_end: the sum is 2",
    ]


@each(*map(importing, itertools.permutations(MODULES)))
def test_any_order_of_imports_beside_an_mpi_that_uses_ucx(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0]
    assert outcome.logs[0].count("all three work") == job.ranks


@each(Job("cpu", "plain", 1, (str(HOSTS), "Backend")))
def test_mpirun_across_hosts(job: Job, outcome: Outcome) -> None:
    if outcome.codes == [SKIPPED]:
        pytest.skip(re.findall(r"(?m)^skip .*?: (.*)", outcome.logs[0])[0])
    assert outcome.codes == [0]


@each(Job("cpu", "torchrun", 2, (str(EXAMPLES / "benchmark.py"),)))
def test_benchmark_runs(job: Job, outcome: Outcome) -> None:
    assert outcome.codes == [0]
    assert len(re.findall(r"^chain .* us ", outcome.logs[0], re.MULTILINE)) == 4
    assert len(re.findall(r"^(?:all-to-all|new group) .* us ", outcome.logs[0], re.MULTILINE)) == 6
    ferry, gloo = re.findall(r"^pipeline step .* loss (\S+)", outcome.logs[0], re.MULTILINE)
    assert float(ferry) == pytest.approx(float(gloo))
    losses = re.findall(r"^(?:DDP|FSDP2) step .* loss (\S+)", outcome.logs[0], re.MULTILINE)
    assert list(map(float, losses)) == pytest.approx([float(losses[0])] * 3, rel=1e-4)
