"""scripts/check-includes accepts the project, and names each kind of fault."""

import shutil
import sys

from support import SOURCE, Case, run

CHECK = SOURCE / "scripts" / "check-includes"

FAULTS = {
    "src/base/a.c": ('"comm/comm.h"', "base may not include comm/comm.h"),
    "src/device/a.c": ('"../comm/comm.h"', "device may not include ../comm/comm.h"),
    "src/ucx/a.c": ("<device/device.h>", "ucx may not include device/device.h"),
    "include/a.h": ('"base/log.h"', "include may not include base/log.h"),
    "src/comm/a.c": ("<ucp/api/ucp.h>", "only src/ucx may see ucp/api/ucp.h"),
    "src/comm/b.c": ('"ucx/context.h"', "only src/ucx may see uc"),
    "src/device/b.c": ("<cuda.h>", "only src/cuda may see cuda.h"),
    "src/extra/a.c": ("<stdio.h>", "extra is not among the layers"),
}


class Includes(Case):
    def test_the_project_passes(self) -> None:
        self.succeeds(run(sys.executable, CHECK))

    def test_faults_are_named(self) -> None:
        for name in ("include", "src"):
            shutil.copytree(SOURCE / name, self.folder / name)
        for name, (header, _) in FAULTS.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(f"#include {header}\n")
        lines = [f"{name}:1: {complaint}" for name, (_, complaint) in FAULTS.items()]
        self.fails(run(sys.executable, CHECK, self.folder), 1, *lines)
