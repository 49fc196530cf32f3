"""MPICH's mpiexec, from the prefix in TEST_MPICH_PREFIX or else from the PATH."""

from __future__ import annotations

import os
import shutil
import sys
import unittest
from pathlib import Path

import sandbox
from sandbox import RANK, Process
from test_hosts import HostsCase
from test_mpirun import LOCAL_RANK, assert_local_ranks

HERE = Path(__file__).resolve().parent
PREFIX = os.environ.get("TEST_MPICH_PREFIX")
MPIEXEC = shutil.which("mpiexec.hydra", path=PREFIX and f"{PREFIX}/bin") or ""
MODES: tuple[tuple[str, ...], ...] = ((), ("-pmi-port",))

needs_mpich = unittest.skipUnless(MPIEXEC, "needs MPICH, on the PATH or in TEST_MPICH_PREFIX")


class HydraCase(sandbox.Case):
    def mpiexec(self, size: int, *command: object, **variables: object) -> Process:
        loopback = ("-iface", "lo", "-hosts", "localhost")
        return self.start(
            MPIEXEC, *loopback, "-n", size, *command, UCX_NET_DEVICES="lo", **variables
        )


@needs_mpich
class Hydra(HydraCase):
    def test_no_settings_and_no_complaint(self) -> None:
        for mode in MODES:
            for size in (1, 3):
                with self.subTest(mode=mode, size=size):
                    job = self.mpiexec(size, *mode, LOCAL_RANK)
                    assert_local_ranks(self, job, size)
                    self.assertEqual(len(job.output.splitlines()), size, job.output)

    def test_communicators_in_a_row_leak_nothing(self) -> None:
        self.assert_job([self.mpiexec(3, RANK, "cycles", 5)], 3)

    def test_two_jobs_at_once(self) -> None:
        for job in [self.mpiexec(2, RANK, "ring") for _ in range(2)]:
            self.assert_job([job], 2)

    def test_every_rank_names_the_missing_one(self) -> None:
        script = f'test "$PMI_RANK" = $0 || exec {RANK} ring'
        jobs = [
            self.mpiexec(3, "bash", "-c", script, missing, FERRY_BOOTSTRAP_TIMEOUT=2)
            for missing in range(2)
        ]
        for missing, job in enumerate(jobs):
            self.assertEqual(job.finish(), 3, job.output)
            self.assertEqual(job.output.count(f"rank {missing} of 3 did not arrive"), 2, job.output)

    def test_inside_a_step_of_srun(self) -> None:
        """Hydra starts its proxies with srun, and the ranks inherit their variables."""
        step = {"SLURM_JOB_ID": 9, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 1, "SLURM_PROCID": 0}
        step_pmix = {"PMIX_NAMESPACE": "slurm.pmix.9.0", "PMIX_RANK": 0, "SLURM_LOCALID": 0}
        inherit = ["env", *(f"{name}={value}" for name, value in {**step, **step_pmix}.items())]
        assert_local_ranks(self, self.mpiexec(2, *inherit, LOCAL_RANK), 2)

    def test_a_second_program_needs_a_root(self) -> None:
        twice = ("bash", "-c", f"{RANK} ring >/dev/null && {RANK} ring")
        job = self.mpiexec(2, *twice)
        self.assertEqual(job.finish(), 3, job.output)
        self.assertRegex(job.output, "an earlier program of this rank.*FERRY_ROOT")
        root = f"localhost:{sandbox.free_port()}"
        self.assert_job([self.mpiexec(2, *twice, FERRY_ROOT=root)], 2)

    def test_a_root_leaves_the_port_only_the_size(self) -> None:
        root = f"localhost:{sandbox.free_port()}"
        self.assert_job([self.mpiexec(2, "-pmi-port", RANK, "ring", FERRY_ROOT=root)], 2)

    def test_a_child_that_closed_the_descriptor_is_told(self) -> None:
        parent = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
        job = self.mpiexec(2, sys.executable, "-c", parent, RANK, "doomed")
        self.assertEqual(job.finish(), 3, job.output)
        self.assertEqual(job.output.count("is not mpiexec's connection"), 2, job.output)


@needs_mpich
@unittest.skipIf(os.environ.get("FERRY_TEST_SANITIZE"), "MPICH's program is not sanitized")
class HydraWithMpi(HydraCase):
    def build(self) -> Path:
        folder = Path(MPIEXEC).parent
        mpicc = shutil.which("mpicc.mpich", path=folder) or shutil.which("mpicc", path=folder)
        if not mpicc:
            self.skipTest("needs MPICH's mpicc")
        library = Path(os.environ["FERRY_TEST_LIBRARY"])
        program = self.folder / "mpi-rank"
        sandbox.run(
            *(mpicc, "-cc=cc", HERE / "mpi_rank.c", f"-I{HERE.parents[1]}/include", library),
            *(f"-Wl,-rpath,{library.parent}", "-o", program),
        )
        return program

    def test_they_share_the_connection(self) -> None:
        # Both libraries get MPICH's UCX, which may be the newer.
        libraries = f"LD_LIBRARY_PATH={Path(MPIEXEC).parents[1]}/lib"
        program = ("env", libraries, "UCX_MEM_BISTRO_GRACE_DURATION=0", self.build())
        for mode in MODES:
            for action in ("mpi-first", "ferry-first"):
                with self.subTest(mode=mode, action=action):
                    job = self.mpiexec(2, *mode, *program, action)
                    self.assertEqual((job.finish(), "".join(job.output.split())), (0, "okok"))
        with self.subTest("a rank that deserts MPI ends the job"):
            job = self.mpiexec(2, *program, "desert")
            job.finish()
            self.assertIn("deserting", job.output)


@needs_mpich
@sandbox.needs_namespaces
class HydraOnHosts(HostsCase):
    def test_two_hosts_by_name_and_by_address(self) -> None:
        hosts = self.make_hosts(2)
        shell = self.folder / "ssh"
        shell.write_text(
            '#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\ncase "$1" in\n'
            + "".join(
                f'{host.name} | 10.77.0.{i + 1}) exec {" ".join(host.enter)} sh -c "${{*:2}}" ;;\n'
                for i, host in enumerate(hosts)
            )
            + "esac\n"
        )
        shell.chmod(0o755)
        mpiexec = (*hosts[1].enter, MPIEXEC, "-launcher", "ssh", "-launcher-exec", shell)
        job = self.start(*mpiexec, "-hosts", "node0,node1", "-n", 4, LOCAL_RANK)
        assert_local_ranks(self, job, 4, hosts=2)

        hosts[0].shell("hostname unlisted; echo 127.0.1.1 unlisted >>/etc/hosts")
        by_address = ("-pmi-port", "-localhost", "10.77.0.2", "-hosts", "10.77.0.1,10.77.0.2")
        job = self.start(*mpiexec, *by_address, "-n", 2, RANK, "ring")
        self.assert_job([job], 2, local_size=1, device="staged")


if __name__ == "__main__":
    sandbox.main()
