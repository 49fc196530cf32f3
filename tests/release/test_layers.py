"""scripts/check-layers accepts the project, and names each kind of fault in made-up trees."""

import json
import os
import shlex
import sys

from support import BUILD, SOURCE, Case, Result, run

CHECK = SOURCE / "scripts" / "check-layers"


def function(name: str, *calls: str) -> str:
    """It declares what it calls, so that only its symbols give it away."""
    body = "".join(f"void {call}(void); {call}(); " for call in calls)
    return f"void {name}(void) {{ {body}}}\n"


def ring(size: int) -> dict[str, str]:
    return {f"base/m{i}.c": function(f"fy_{i}", f"fy_{(i + 1) % size}") for i in range(size)}


class Project(Case):
    def test_includes_and_symbols(self) -> None:
        if os.environ["RELEASE_CUDA"] != "1":
            self.skipTest("this build has no CUDA")
        self.succeeds(run(sys.executable, CHECK, "--build-dir", BUILD))


class Faults(Case):
    def write(self, files: dict[str, str]) -> None:
        for name, text in files.items():
            (self.folder / "src" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "src" / name).write_text(text)

    def build(self, files: dict[str, str]) -> None:
        self.write(files)
        output = self.folder / "build" / "src"
        output.mkdir(parents=True, exist_ok=True)
        entries = []
        for name in (name for name in files if name.endswith(".c")):
            source = str(self.folder / "src" / name)
            target = str(output / f"{name.replace('/', '-')}.o")
            command = ["cc", f"-I{self.folder}/src", "-o", target, "-c", source]
            self.succeeds(run(*command))
            entries += [{"directory": str(output), "command": shlex.join(command), "file": source}]
        (output.parent / "compile_commands.json").write_text(json.dumps(entries))

    def check(self) -> Result:
        return run(sys.executable, CHECK, self.folder, "--build-dir", self.folder / "build")

    def finds(self, result: Result, *lines: str) -> None:
        self.fails(result, 1)
        self.assertCountEqual(result.stderr.splitlines(), lines)

    def test_uses_that_point_down_pass(self) -> None:
        self.build(
            {
                **ring(3),
                "base/log.h": "#include <stdio.h>\n",
                "ucx/private.h": "#include <ucp/api/ucp.h>\n",
                "cuda/gpu.c": '#include "base/log.h"\n' + function("fy_gpu", "fy_0"),
                "runtime/open.c": function("fy_open", "fy_gpu"),
                "comm/engine/batch.h": "void fy_post(void);\n",
                "comm/engine/batch.c": '#include "batch.h"\n' + function("fy_post", "fy_open"),
                "comm/api/send.c": function("ferry_send", "fy_post"),
                "collectives/sum.c": '#include "comm/engine/batch.h"\n'
                + function("ferry_sum", "ferry_send", "fy_post", "fy_open"),
            }
        )
        self.succeeds(self.check())

    def test_includes(self) -> None:
        narrow = "collectives may use only comm/engine/batch.h and the public functions of comm"
        faults = {
            "base/a.c": ('"ucx/b.h"', "src/ucx/b.h, but ucx is not below base"),
            "ucx/a.c": ("<device/b.h>", "src/device/b.h, but device is not below ucx"),
            "cpu/a.c": ('"../cuda/b.h"', "src/cuda/b.h, but cuda is not below cpu"),
            "cuda/a.cu": ('"ucx/b.h"', "src/ucx/b.h, but ucx is not below cuda"),
            "comm/core/a.c": (
                '"comm/api/b.h"',
                "src/comm/api/b.h, but comm/api is not below comm/core",
            ),
            "comm/api/a.c": ('"cuda/b.h"', "src/cuda/b.h, but only runtime may use cuda"),
            "collectives/a.c": ('"comm/api/b.h"', f"src/comm/api/b.h, but {narrow}"),
            "device/a.c": ("<cuda.h>", "cuda.h, but only cuda may see cuda.h"),
            "runtime/a.c": ('"ucx/c.h"', "src/ucx/c.h, but only ucx may see ucp/api/ucp.h"),
        }
        self.write({f"{folder}/b.h": "" for folder in ("ucx", "device", "cuda", "comm/api")})
        self.write({"ucx/c.h": '#include "d.h"\n', "ucx/d.h": "#include <ucp/api/ucp.h>\n"})
        self.write({name: f"#include {header}\n" for name, (header, _) in faults.items()})
        self.write({"../include/a.h": '#include "ucx/b.h"\n', "extra/a.c": "", "comm/a.h": ""})
        self.finds(
            run(sys.executable, CHECK, self.folder),
            *(f"src/{name}:1: includes {fault}" for name, (_, fault) in faults.items()),
            "include/a.h:1: includes src/ucx/b.h, but ucx is not below include",
            "src/extra/a.c: extra is not among the layers in scripts/check-layers",
            "src/comm/a.h: comm is not among the layers in scripts/check-layers",
        )

    def test_symbols_that_no_include_shows(self) -> None:
        self.build(
            {
                "cpu/a.c": function("fy_cpu", "ferry_send"),
                "comm/engine/batch.h": "void fy_post_all(void);\n",
                "comm/engine/batch.c": function("fy_post", "fy_cpu"),
                "comm/api/a.c": function("ferry_send"),
                "collectives/a.c": function("ferry_sum", "fy_post"),
            }
        )
        self.finds(
            self.check(),
            "src/cpu/a.c: uses ferry_send of src/comm/api/a.c, but comm/api is not below cpu",
            "src/comm/engine/batch.c: uses fy_cpu of src/cpu/a.c, but only runtime may use cpu",
            "src/collectives/a.c: uses fy_post of src/comm/engine/batch.c, but collectives may "
            "use only comm/engine/batch.h and the public functions of comm",
        )

    def test_a_cycle_of_four_through_symbols_and_a_header(self) -> None:
        header = {"base/m3.c": function("fy_3"), "base/m3.h": '#include "m0.h"\n', "base/m0.h": ""}
        self.build({**ring(4), **header, "base/outside.c": function("fy_outside", "fy_0")})
        self.finds(
            self.check(),
            "4 modules form a cycle: src/base/m0, src/base/m1, src/base/m2, src/base/m3",
            *(f"  src/base/m{i}.c: uses fy_{i + 1} of src/base/m{i + 1}.c" for i in range(3)),
            "  src/base/m3.h:1: includes src/base/m0.h",
        )

    def test_small_cycles_that_touch_are_one_large_one(self) -> None:
        spokes = {f"base/m{i}.c": function(f"fy_{i}", "fy_hub") for i in range(3)}
        self.build({**spokes, "base/hub.c": function("fy_hub", "fy_0", "fy_1", "fy_2")})
        self.fails(self.check(), 1, "4 modules form a cycle")

    def test_what_was_not_built_does_not_pass(self) -> None:
        self.fails(self.check(), 1, "there are no sources")
        self.write({"cuda/gpu.c": function("fy_gpu")})
        self.fails(self.check(), 1, "check-layers:", "compile_commands.json")
        self.build({"base/log.c": function("fy_log")})
        self.fails(self.check(), 1, "src/cuda/gpu.c: is not compiled")
        (self.folder / "build" / "src" / "base-log.c.o").unlink()
        self.fails(self.check(), 1, "check-layers:", "base-log.c.o")
