"""Ranks whose process lacks threads, descriptors, address space, or its standard descriptors."""

from __future__ import annotations

import os
import unittest
from collections.abc import Iterable

import sandbox
from sandbox import RANK, Process
from test_tcp import TcpCase

MIB = 1024  # launch-rank counts address space in KiB
MEDIA: list[dict[str, object]] = [{}, {"UCX_TLS": "tcp"}]

unsanitized = unittest.skipIf(
    "FERRY_TEST_SANITIZED" in os.environ, "a sanitizer needs threads and address space of its own"
)


class PairCase(TcpCase):
    def pair(self, first: str, second: str, **variables: object) -> list[Process]:
        """Both ranks have come to rest, and go on when `release` names them."""
        for name in ("first", "second"):
            (self.folder / name).unlink(missing_ok=True)
        job = [self.rank(0, 2, first, **variables), self.rank(1, 2, second, **variables)]
        for process in job:
            process.await_output("awaiting")
        return job

    def release(self, *names: str) -> None:
        for name in names:
            (self.folder / name).touch()


class Shortages(PairCase):
    def assert_errors_then_success(self, action: str, amounts: Iterable[int], limit: str) -> None:
        processes = [self.start(RANK, action, amount) for amount in amounts]
        failed = [process for process in processes if process.finish() != 0]
        self.assert_failed(failed, "out of resources", limit)
        self.assertIn(processes[0], failed)
        self.assert_job(processes[-1:], 1)

    @unsanitized
    def test_a_start_with_little_address_space(self) -> None:
        amounts = [*range(MIB, 40 * MIB, 3 * MIB // 2), 512 * MIB]
        self.assert_errors_then_success("cramped", amounts, "ulimit -v")

    @unsanitized
    @unittest.skipUnless(os.environ.get("FERRY_TEST_SANDBOX") == "root", "needs to change its user")
    def test_a_start_with_few_threads(self) -> None:
        self.assert_errors_then_success("crowded", range(5), "ulimit -u")

    def assert_own_error(self, action: str, limit: str, **variables: object) -> None:
        job = self.pair(action, "waiting 0", FERRY_CONNECT="lazy", **variables)
        self.release("first")
        self.assert_failed(job[:1], "out of resources", limit)

    def test_a_connection_without_descriptors(self) -> None:
        for medium in MEDIA:
            for spare in (0, 1, 2):
                with self.subTest(spare=spare, **medium):
                    self.assert_own_error(f"spent {spare}", "ulimit -n", **medium)

    @unsanitized
    def test_a_connection_without_address_space(self) -> None:
        for medium in MEDIA:
            with self.subTest(**medium):
                self.assert_own_error(f"cramped_later {5 * MIB}", "ulimit -v", **medium)

    def test_a_rank_that_cannot_accept_is_not_called_dead(self) -> None:
        job = self.pair("spent 0", "waiting 0", FERRY_CONNECT="lazy", UCX_TLS="tcp")
        self.release("second")
        self.assert_failed(job[1:], "is alive", "descriptors")
        job[0].await_output("warning: this process has run out of descriptors")
        self.release("first")
        self.assert_failed(job[:1], "out of resources", "ulimit -n")

    def test_a_few_descriptors_are_enough_to_connect(self) -> None:
        job = self.pair("spent 8", "waiting 0", FERRY_CONNECT="lazy", UCX_TLS="tcp")
        self.release("first", "second")
        self.assert_job(job, 2)

    def test_connected_ranks_need_no_further_descriptors(self) -> None:
        for medium in MEDIA:
            with self.subTest(**medium):
                job = self.pair("spent_later 0", "waiting 7", FERRY_TCP_THREADS=2, **medium)
                self.release("first", "second")
                self.assert_job(job, 2)
                self.assertEqual("without the threads for TCP" in job[0].output, bool(medium))


class ClosedStdio(PairCase):
    def test_closed_before_the_start(self) -> None:
        logs: list[dict[str, object]] = [{"FERRY_LOG": "debug"}, {"UCX_LOG_LEVEL": "info"}]
        for medium in MEDIA:
            for log in logs:
                with self.subTest(**medium, **log):
                    self.assert_job(self.job(2, "daemonic", **medium, **log), 2)

    def test_the_programs_own_connection_gets_the_log(self) -> None:
        server = self.hold_port(self.port)
        script = f'exec "$@" 2>/dev/tcp/127.0.0.1/{self.port}'
        self.assert_job([self.start("bash", "-c", script, "-", RANK, "ring", FERRY_LOG="info")], 1)
        with server.accept()[0] as link, link.makefile() as lines:
            self.assertIn("rank 0 of 1 is up", lines.read())

    def test_closed_before_a_peer_connects(self) -> None:
        common = {"FERRY_CONNECT": "lazy", "UCX_TLS": "tcp", "FERRY_TIMEOUT": 10}
        # UCX prints its tables behind the back of its log handlers.
        verbose = {
            "UCX_LOG_LEVEL": "debug",
            "UCX_PRINT_TRANSPORT_TABLES": "n",
            "UCX_PROTO_INFO": "n",
        }
        for fd, log in ((1, verbose), (2, {})):
            with self.subTest(fd=fd):
                (self.folder / "second").unlink(missing_ok=True)
                daemon = self.rank(0, 2, f"daemonic_later {fd}", **common, **log)
                peer = self.rank(1, 2, "waiting 0", **common)
                daemon.await_output("closed\n")
                self.release("second")
                self.assert_job([daemon, peer], 2)


if __name__ == "__main__":
    sandbox.main()
