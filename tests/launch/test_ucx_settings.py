"""Ranks whose UCX is set differently, or confined to a range of ports."""

from __future__ import annotations

import socket

import sandbox
from sandbox import Process
from test_tcp import TcpCase


def variables_of(words: str) -> dict[str, str]:
    return dict(word.split("=") for word in words.split())


class Differences(TcpCase):
    def trio(self, odd: str, others: str) -> list[Process]:
        """Rank 1 is the odd one."""
        return [
            self.rank(rank, 3, "ring 1", **variables_of(odd if rank == 1 else others))
            for rank in range(3)
        ]

    def test_those_that_matter_are_named_on_every_rank(self) -> None:
        for odd, others, name in (
            ("UCX_TLS=tcp", "UCX_TLS=sm,self", "UCX_TLS"),
            ("UCX_TLS=posix,self", "", "UCX_TLS"),
            ("UCX_TLS=tcp UCX_TCP_RX_SEG_SIZE=64k", "", "UCX_TCP_RX_SEG_SIZE"),
            ("UCX_TLS=tcp UCX_TCP_TX_SEG_SIZE=16k", "UCX_TLS=tcp", "UCX_TCP_TX_SEG_SIZE"),
            ("UCX_MM_FIFO_SIZE=1024", "", "UCX_MM_FIFO_SIZE"),
            ("UCX_SYSV_FIFO_ELEM_SIZE=256", "", "UCX_SYSV_FIFO_ELEM_SIZE"),
            ("UCX_MM_SEG_SIZE=2k", "", "UCX_MM_SEG_SIZE"),
            ("UCX_MM_ERROR_HANDLING=n", "", "UCX_MM_ERROR_HANDLING"),
        ):
            with self.subTest(odd=odd, others=others):
                self.assert_failed(self.trio(odd, others), "bootstrap failed", name)

    def test_those_that_do_not_matter_pass(self) -> None:
        for odd, others in (
            ("UCX_TLS=tcp", ""),
            ("UCX_UNIFIED_MODE=y", ""),
            ("UCX_TCP_RX_SEG_SIZE=64k", ""),
            ("UCX_TLS=tcp UCX_TCP_RX_SEG_SIZE=1m", ""),
            ("UCX_TLS=tcp UCX_MM_FIFO_SIZE=1024", ""),
            ("UCX_MM_ERROR_HANDLING=yes", ""),
            ("UCX_MM_SEG_SIZE=16k", "UCX_SYSV_SEG_SIZE=16384"),
        ):
            with self.subTest(odd=odd, others=others):
                self.assert_job(self.trio(odd, others), 3)

    def test_a_rank_that_suits_both_learns_of_the_other_two(self) -> None:
        job = [
            self.rank(0, 3),
            self.rank(1, 3, UCX_TLS="tcp"),
            self.rank(2, 3, UCX_TLS="sysv,self"),
        ]
        self.assert_failed(job, "UCX_TLS")
        self.assert_failed(job[:1], "ranks 1, 2 failed to start")

    def test_a_configuration_file_counts(self) -> None:
        (self.folder / "ucx.conf").write_text("UCX_MM_FIFO_SIZE=1024\n")
        job = [self.rank(0, 2, UCX_CONFIG_DIR=self.folder), self.rank(1, 2)]
        self.assert_failed(job, "UCX_MM_FIFO_SIZE", "has 1024")


@sandbox.needs_namespaces
class PortRange(TcpCase):
    """Each case has its own ports, since they stay taken after it."""

    def setUp(self) -> None:
        super().setUp()
        self.prefix = ["env", "ASAN_OPTIONS=detect_leaks=0"]  # UCX leaks when a port is taken

    def test_as_many_ranks_as_ports(self) -> None:
        self.assert_job(self.job(6, UCX_TLS="tcp", UCX_TCP_PORT_RANGE="6000-6005"), 6)

    def test_more_ranks_than_ports(self) -> None:
        job = self.job(3, UCX_TCP_PORT_RANGE="6010-6011")
        self.assert_failed(job, "no port from 6010 to 6011 is free", "UCX_TCP_PORT_RANGE")

    def test_threads_that_find_no_port_are_left_out(self) -> None:
        job = self.job(2, UCX_TLS="tcp", UCX_TCP_PORT_RANGE="6020-6022", FERRY_TCP_THREADS=2)
        self.assert_job(job, 2)
        for process in job:
            self.assertRegex(process.output, "only [01] of 2 threads .*UCX_TCP_PORT_RANGE")

    def test_a_full_range_does_not_matter_without_tcp(self) -> None:
        with socket.create_server(("127.0.0.1", 6030)), socket.create_server(("127.0.0.1", 6031)):
            self.assert_job(self.job(2, UCX_TLS="sysv,self", UCX_TCP_PORT_RANGE="6030-6031"), 2)


if __name__ == "__main__":
    sandbox.main()
