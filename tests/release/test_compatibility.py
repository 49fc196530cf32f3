"""What was written for a release, or by it, works with this library."""

import importlib.util
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from support import BUILD, SOURCE, Case, run


class Release(NamedTuple):
    commit: str
    examples: dict[str, list[str]]
    tests: list[str]


RELEASES = {
    "0.1.0": Release(
        "ab283c4",
        {
            "hello": ["hello.c"],
            "prefetch": ["prefetch.c"],
            "kv_handover": ["kv_handover.c"],
            "jacobi": ["jacobi/main.c", "jacobi/solver.c", "jacobi/tile.c"],
        },
        ["Hello", "PrefetchOnCpu", "HandoverOnCpu", "JacobiOnCpu"],
    ),
    "0.2.0": Release(
        "c1f12d4",
        {"moe": ["moe/main.c"], "kv_server": ["kv_server.c"], "elastic": ["elastic.c"]},
        ["MoeOnCpu", "ServerOnCpu", "Elastic"],
    ),
}

# The structs that start with struct_size may have grown.
GROWTH = """
[suppress_type]
name_regexp = ^ferry_(config|op|peer_info|collective)(_t)?$
has_data_member_inserted_at = end
"""


class Releases(Case):
    def check_out(self, version: str, *parts: str) -> Path:
        old, archive = self.folder / version, self.folder / f"{version}.tar"
        commit = RELEASES[version].commit
        if run("git", "-C", SOURCE, "archive", "-o", archive, commit, *parts).returncode:
            self.skipTest(f"this checkout's history lacks release {version}")
        old.mkdir()
        self.succeeds(run("tar", "-C", old, "-xf", archive))
        return old

    def test_their_examples_built_against_their_headers_pass_their_tests(self) -> None:
        for version, release in RELEASES.items():
            old = self.check_out(version, "include", "examples", "tests/tools")
            (old / "bin").mkdir()
            flags = ["-std=c11", "-D_GNU_SOURCE", f"-I{old}/include"]
            flags += [f"-L{BUILD}/lib", "-lferry", f"-Wl,-rpath,{BUILD}/lib"]
            for name, sources in release.examples.items():
                paths = [old / "examples" / source for source in sources]
                self.succeeds(run("cc", *paths, "-o", old / "bin" / name, *flags))
            env = {"TOOLS_BUILD": str(old), "PYTHONPATH": str(old / "tests" / "tools")}
            tests = [f"test_examples.{name}" for name in release.tests]
            self.succeeds(run(sys.executable, "-m", "unittest", *tests, env=env))

    def test_no_update_of_the_baseline_has_lost_any_of_their_abi(self) -> None:
        if not shutil.which("abidiff"):
            self.skipTest("libabigail is not installed")
        growth = self.folder / "growth"
        growth.write_text(GROWTH)
        options = ["--no-default-suppression", "--no-added-syms", "--suppressions", str(growth)]
        for version in RELEASES:
            folders = self.check_out(version, "abi") / "abi", SOURCE / "abi"
            self.succeeds(run("abidiff", *options, *(abi / "libferry.abi" for abi in folders)))
            then, now = (set((abi / "constants.txt").read_text().splitlines()) for abi in folders)
            self.assertEqual(then - now, set())

    def test_their_benchmark_files_can_be_plotted(self) -> None:
        if not importlib.util.find_spec("matplotlib"):
            self.skipTest("matplotlib is not installed")
        picture = self.folder / "plot.svg"
        for version in RELEASES:
            results = SOURCE / "tests" / "release" / "data" / f"bench-{version}.json"
            self.succeeds(run(sys.executable, SOURCE / "scripts" / "plot", "-o", picture, results))
            for text in ("pingpong, host memory", "bandwidth, host memory", "<!-- ucx -->"):
                self.assertIn(text, picture.read_text())
