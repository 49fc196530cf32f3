"""Launchers that do not say where rank 0 is. Only their variables are here."""

from __future__ import annotations

import sandbox
from sandbox import RANK


class Others(sandbox.Case):
    def test_a_rank_that_stays_alone_says_so(self) -> None:
        process = self.start(RANK, "ring", JSM_NAMESPACE_RANK=1, JSM_NAMESPACE_SIZE=2)
        self.assert_job([process], 1)
        self.assertRegex(process.output, "warning.*JSM_NAMESPACE_RANK.*job of one.*FERRY_ROOT")

    def test_a_root_makes_them_a_job(self) -> None:
        root = f"localhost:{sandbox.free_port()}"
        job = [
            self.start(RANK, "ring", FLUX_TASK_RANK=rank, FLUX_JOB_SIZE=2, FERRY_ROOT=root)
            for rank in range(2)
        ]
        self.assert_job(job, 2)
        self.assertNotIn("warning", job[1].output)

    def test_hydras_variables_without_hydra(self) -> None:
        hydra = {"PMI_RANK": 1, "PMI_SIZE": 2, "MPI_LOCALNRANKS": 2}
        self.assert_failed([self.start(RANK, "doomed", **hydra)], "PMI_FD is not", "FERRY_ROOT")
        reused = self.start(RANK, "doomed", **hydra, PMI_FD=1)
        self.assert_failed([reused], "PMI_FD=1 is not mpiexec's connection", "FERRY_ROOT")
        port = f"localhost:{sandbox.free_port()}"
        gone = self.start(RANK, "doomed", PMI_ID=1, PMI_PORT=port, MPI_LOCALNRANKS=2)
        self.assert_failed([gone], f"PMI_PORT={port}: Connection refused", "FERRY_RANK=$PMI_ID")


if __name__ == "__main__":
    sandbox.main()
