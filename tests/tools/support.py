"""Starts the built programs, alone or as the ranks of a job, on loopback only."""

import json
import os
import secrets
import socket
import subprocess
import tempfile
import unittest
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["TOOLS_BUILD"])
BIN = BUILD / "bin"
VERSION = os.environ["TOOLS_VERSION"]
MPIRUN = os.environ["TOOLS_MPIRUN"]
TIMEOUT = 120

LOOPBACK = {
    "UCX_NET_DEVICES": "lo",
    "FI_TCP_IFACE": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "OMPI_MCA_mtl": "^ofi",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
}

Result = subprocess.CompletedProcess[str]
Word = str | Path
Variables = Mapping[str, str] | None

needs_mpi = unittest.skipUnless(MPIRUN, "this build has no MPI")
without_sanitizers = unittest.skipIf(
    os.environ["TOOLS_SANITIZE"], "a sanitized library cannot be mixed with plain programs"
)


def environment(extra: Variables = None) -> dict[str, str]:
    inherited = {name: text for name, text in os.environ.items() if not name.startswith("FERRY_")}
    inherited["FERRY_WAIT"] = os.environ.get("FERRY_WAIT", "")  # so that both modes can be tested
    return {**inherited, **LOOPBACK, **(extra or {})}


def run(*command: Word, env: Variables = None) -> Result:
    """timeout(1) sends SIGTERM first, which lets mpirun take its ranks along."""
    return subprocess.run(
        ["timeout", "--kill-after", "10", str(TIMEOUT), *command],
        env=environment(env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        check=False,
    )


def mpirun(size: int, *command: Word, env: Variables = None) -> Result:
    return run(MPIRUN, "--oversubscribe", "--bind-to", "none", "-n", str(size), *command, env=env)


def rank_variables(size: int) -> list[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    job = {
        "FERRY_SIZE": str(size),
        "FERRY_ROOT": f"127.0.0.1:{port}",
        "FERRY_JOB": secrets.token_hex(8),
    }
    return [{**job, "FERRY_RANK": str(rank)} for rank in range(size)]


def plain_ranks(size: int, *command: Word, env: Variables = None) -> Result:
    """Runs a job with no launcher, and merges the ranks' results as a launcher would."""
    with ThreadPoolExecutor(size) as pool:
        ranks = list(
            pool.map(lambda own: run(*command, env={**own, **(env or {})}), rank_variables(size))
        )
    return subprocess.CompletedProcess(
        command,
        next((rank.returncode for rank in ranks if rank.returncode), 0),
        "".join(rank.stdout for rank in ranks),
        "".join(rank.stderr for rank in ranks),
    )


@contextmanager
def started(*command: Word, env: Variables = None) -> Iterator["subprocess.Popen[bytes]"]:
    with subprocess.Popen(command, env=environment(env), stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def skip_without_gpu() -> None:
    result = plain_ranks(2, BIN / "ferry-bench", "-m", "gpu", "-l", "mpi")
    if "need no GPU" in result.stderr:
        raise unittest.SkipTest("there is no GPU, or this build has no CUDA")


class Case(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)

    def succeeds(self, result: Result) -> str:
        self.assertEqual(result.returncode, 0, f"{result.args}\n{result.stdout}{result.stderr}")
        return result.stdout

    def fails(self, result: Result, status: int, *words: str) -> None:
        self.assertEqual(result.returncode, status, result.stdout + result.stderr)
        for word in words:
            self.assertIn(word, result.stderr)

    def read_json(self, name: str) -> dict[str, Any]:
        document: dict[str, Any] = json.loads((self.folder / name).read_text())
        return document
