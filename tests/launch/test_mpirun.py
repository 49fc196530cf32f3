"""PMIx and the MPI adapter, under the mpirun that the build found."""

from __future__ import annotations

import os
import shutil
import unittest

import sandbox
from sandbox import RANK, Process

MPIRUN = shutil.which(os.environ.get("FERRY_TEST_MPIRUN") or "mpirun") or ""
MPI_RANK = os.environ.get("FERRY_TEST_MPI_RANK", "")
LOCAL_RANK = os.environ.get("FERRY_TEST_LOCAL_RANK", "launch-local-rank")
AS_ANYONE = ("--allow-run-as-root", "--oversubscribe")

needs_open_mpi = unittest.skipUnless(
    MPIRUN and "open-mpi" in sandbox.run(MPIRUN, "--version"), "needs Open MPI's mpirun"
)


def assert_local_ranks(case: sandbox.Case, job: Process, size: int, hosts: int = 1) -> None:
    """They need not be in the order of the ranks, and with Open MPI 5 are not."""
    case.assert_job([job], size)
    told = sorted(int(report["told"]) for report in job.reports())
    case.assertEqual(told, [rank // hosts for rank in range(size)], job.output)


class MpirunCase(sandbox.Case):
    def mpirun(self, size: int, *command: str, **variables: object) -> Process:
        loopback = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}
        # Open MPI 5 refuses this setting beside a real interface, and needs none on one host.
        if " 4." in sandbox.run(MPIRUN, "--version"):
            loopback["OMPI_MCA_oob_tcp_if_include"] = "lo"
        return self.start(
            *(MPIRUN, *AS_ANYONE, "-n", size, *command),
            **{"OMPI_MCA_pml": "ob1", **loopback, **variables},
        )


@needs_open_mpi
class Pmix(MpirunCase):
    def test_no_settings_and_no_complaint(self) -> None:
        for size in (1, 4):
            job = self.mpirun(size, RANK, "ring")
            self.assert_job([job], size, local_size=size)
            self.assertEqual(len(job.output.splitlines()), size, job.output)

    def test_communicators_in_a_row_with_a_slow_rank_leak_nothing(self) -> None:
        self.assert_job([self.mpirun(3, RANK, "cycles", "20")], 3)

    def test_every_rank_names_the_missing_one(self) -> None:
        script = f'test "$PMIX_RANK" = 1 && exec sleep 50; exec {RANK} ring'
        job = self.mpirun(3, "bash", "-c", script, FERRY_BOOTSTRAP_TIMEOUT=1.5, FERRY_TEST_LINGER=1)
        self.assertNotEqual(job.finish(), 0)
        self.assertEqual(job.output.count("rank 1 of 3 did not arrive"), 2, job.output)

    def test_every_rank_names_the_faulty_one(self) -> None:
        script = f'test "$PMIX_RANK" = 1 && export UCX_TLS=nonesuch; exec {RANK} ring'
        job = self.mpirun(3, "bash", "-c", script, FERRY_TEST_LINGER=1)
        self.assertNotEqual(job.finish(), 0)
        self.assertEqual(job.output.count("rank 1 failed to start"), 2, job.output)

    def test_tcp_in_place_of_pmix(self) -> None:
        root = f"localhost:{sandbox.free_port()}"
        self.assert_job([self.mpirun(3, RANK, "ring", FERRY_BOOTSTRAP="tcp", FERRY_ROOT=root)], 3)

    def test_the_local_rank_is_known_before_the_start(self) -> None:
        assert_local_ranks(self, self.mpirun(3, LOCAL_RANK), 3)

    def test_pmix_alone_gives_the_local_rank(self) -> None:
        bare = ("env", "-u", "OMPI_COMM_WORLD_RANK", "-u", "OMPI_COMM_WORLD_LOCAL_RANK")
        assert_local_ranks(self, self.mpirun(3, *bare, LOCAL_RANK), 3)

    def test_variables_left_from_another_job(self) -> None:
        stale = self.start(RANK, "ring", PMIX_NAMESPACE="gone", PMIX_RANK=1)
        self.assert_failed([stale], "bootstrap failed", "PMIX_NAMESPACE")


@needs_open_mpi
@unittest.skipUnless(MPI_RANK, "built without MPI")
class WithMpi(MpirunCase):
    def check(self, size: int, action: str, **variables: object) -> None:
        # Open MPI does not free everything that it allocates.
        job = self.mpirun(size, MPI_RANK, action, LSAN_OPTIONS="detect_leaks=0", **variables)
        self.assertEqual(job.finish(), 0, job.output)
        self.assertEqual(job.output.splitlines().count("ok"), size, job.output)

    def test_adapter(self) -> None:
        self.check(4, "adapter")

    def test_mpi_starts_first(self) -> None:
        self.check(2, "mpi-first")

    @sandbox.needs_namespaces  # under Open MPI 5 it takes a port of its own choosing
    def test_ferry_starts_first(self) -> None:
        self.check(4, "ferry-first")

    def test_a_transfer_ends_while_one_side_sits_in_a_barrier(self) -> None:
        self.check(2, "barrier")
        self.check(2, "barrier", FERRY_ROUTE="staged", UCX_TLS="tcp")

    def test_beside_an_mpi_that_uses_ucx(self) -> None:
        self.check(
            2,
            "mpi-first",
            OMPI_MCA_pml="ucx",
            OMPI_MCA_opal_common_ucx_tls="any",
            OMPI_MCA_opal_common_ucx_devices="any",
            UCX_NET_DEVICES="lo",
        )


if __name__ == "__main__":
    sandbox.main()
