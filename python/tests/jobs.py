"""Runs the processes of a job on this host, within a deadline, and keeps what they print."""

import contextlib
import importlib.util
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

TESTS = Path(__file__).resolve().parent
EXAMPLES = TESTS.parent / "examples"
SECONDS = float(os.environ.get("FERRY_TEST_SECONDS", "400"))
_PYTEST_FRAME = re.compile(r'^  File ".*/(_pytest|pluggy)/.*\n', re.MULTILINE)

ENVIRONMENT = {
    "FERRY_TIMEOUT": os.environ.get("FERRY_TIMEOUT", "60"),
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMP_NUM_THREADS": "1",
    "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    "PYTHONFAULTHANDLER": "1",
    "PYTHONUNBUFFERED": "1",
    "UCX_NET_DEVICES": "lo",
}


@dataclass(frozen=True)
class Outcome:
    codes: list[int]
    logs: list[str]
    seconds: float

    def __str__(self) -> str:
        return "".join(
            f"---- process {index} ended with {code} within {self.seconds:.0f} s\n{log}\n"
            for index, (code, log) in enumerate(zip(self.codes, self.logs, strict=True))
        )


@dataclass(frozen=True)
class Job:
    """`launcher` is torchrun, mpirun, or plain for processes that find their rank in RANK."""

    name: str
    launcher: str
    ranks: int
    arguments: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict, hash=False)
    modules: tuple[str, ...] = ()

    def lacks(self) -> str | None:
        if self.launcher == "mpirun" and not shutil.which("mpirun"):
            return "mpirun"
        return next((name for name in self.modules if not importlib.util.find_spec(name)), None)

    def _commands(self, port: int) -> list[list[str]]:
        python, ranks = sys.executable, str(self.ranks)
        if self.launcher == "plain":
            return [[python, *self.arguments]] * self.ranks
        if self.launcher == "mpirun":
            options = ["--oversubscribe", "--bind-to", "none", "-n", ranks]
            return [["mpirun", *options, python, *self.arguments, "--init-method", "ferry://"]]
        options = ["--nproc-per-node", ranks, "--master-addr=127.0.0.1", f"--master-port={port}"]
        return [[python, "-m", "torch.distributed.run", *options, *self.arguments]]

    def _environment(self, rank: int, port: int, folder: Path) -> dict[str, str]:
        environment = {**os.environ, **ENVIRONMENT, **self.environment}
        environment["PYTHONPATH"] = os.pathsep.join([str(EXAMPLES), *sys.path])
        if self.launcher == "plain":
            environment |= {"RANK": str(rank), "WORLD_SIZE": str(self.ranks)}
            environment |= {"FERRY_ROOT": f"127.0.0.1:{port}", "FERRY_JOB": folder.name}
            environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        return environment

    def run(self) -> Outcome:
        start = time.monotonic()
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            port = stack.enter_context(_reserved_port()).getsockname()[1]
            commands = self._commands(port)
            logs = [folder / f"{index}.log" for index in range(len(commands))]
            processes = []
            for rank, (command, log) in enumerate(zip(commands, logs, strict=True)):
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=self._environment(rank, port, folder),
                    stdin=subprocess.DEVNULL,
                    stdout=stack.enter_context(log.open("w")),
                    stderr=subprocess.STDOUT,
                )
                stack.callback(_end, process)
                processes.append(process)
            codes = _await(processes, start + SECONDS, self.launcher)
            texts = [_PYTEST_FRAME.sub("", log.read_text(errors="replace")) for log in logs]
        return Outcome(codes, texts, time.monotonic() - start)


def _reserved_port() -> socket.socket:
    """Bound but not listening, so that the job can listen there and nobody else is given it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def _await(processes: list[subprocess.Popen[bytes]], deadline: float, launcher: str) -> list[int]:
    with contextlib.suppress(subprocess.TimeoutExpired):
        return [process.wait(max(deadline - time.monotonic(), 0)) for process in processes]
    # SIGABRT makes a rank print its threads' stacks, and SIGTERM makes a launcher end its ranks.
    for process in processes:
        process.send_signal(signal.SIGABRT if launcher == "plain" else signal.SIGTERM)
    return [_end(process) or -1 for process in processes]


def _end(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait(5)
    except subprocess.TimeoutExpired:
        process.kill()
        return process.wait()
