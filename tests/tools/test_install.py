"""Programs in C and C++ build and run against an installed tree that has been moved."""

import os
import shlex
from pathlib import Path

from support import BUILD, SOURCE, VERSION, Case, plain_ranks, run, without_sanitizers

CMAKE = os.environ["TOOLS_CMAKE"]
CONSUMER = SOURCE / "tests" / "tools" / "consumer"
HELLO = SOURCE / "examples" / "hello.c"
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror"]


@without_sanitizers
class Install(Case):
    def setUp(self) -> None:
        super().setUp()
        self.succeeds(run(CMAKE, "--install", BUILD, "--prefix", self.folder / "first"))
        self.prefix = (self.folder / "first").rename(self.folder / "moved")
        self.libdir = next(self.prefix.rglob("libferry.so")).parent

    def greets(self, program: Path) -> None:
        self.assertIn('got "hello"', self.succeeds(plain_ranks(2, program)))

    def pkg_config(self, *options: str) -> list[str]:
        env = {"PKG_CONFIG_PATH": str(self.libdir / "pkgconfig")}
        return shlex.split(self.succeeds(run("pkg-config", *options, "ferry", env=env)))

    def test_the_tools_run_on_the_versioned_library(self) -> None:
        self.assertEqual((self.libdir / "libferry.so").resolve().name, f"libferry.so.{VERSION}")
        for tool in ("ferry-info", "ferry-bench"):
            program = self.prefix / "bin" / tool
            self.assertEqual(self.succeeds(run(program, "--version")), f"{tool} {VERSION}\n")
            self.assertRegex(self.succeeds(run("ldd", program)), rf"libferry\S+ => {self.prefix}/")

    def test_find_package(self) -> None:
        build = self.folder / "build"
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DHELLO={HELLO}", f"-DWANTED={VERSION}"]
        self.succeeds(run(CMAKE, "-S", CONSUMER, "-B", build, *options))
        self.succeeds(run(CMAKE, "--build", build))
        self.greets(build / "hello")
        self.greets(build / "hello_static")
        self.assertNotIn("libferry", self.succeeds(run("ldd", build / "hello_static")))
        for program in ("self_send", "self_send_static"):
            self.assertEqual(self.succeeds(run(build / program)), "42\n")

    def test_pkg_config(self) -> None:
        self.assertEqual(self.pkg_config("--modversion"), [VERSION])
        flags = [*STRICT, *self.pkg_config("--cflags", "--libs"), f"-Wl,-rpath,{self.libdir}"]
        program = self.folder / "program"
        self.succeeds(run("cc", "-std=c99", HELLO, "-o", program, *flags))
        self.greets(program)
        self.succeeds(run("c++", "-std=c++11", CONSUMER / "self_send.cpp", "-o", program, *flags))
        self.assertEqual(self.succeeds(run(program)), "42\n")

    def test_pkg_config_names_what_the_static_library_needs(self) -> None:
        flags = self.pkg_config("--static", "--cflags", "--libs")
        flags[flags.index("-lferry")] = "-l:libferry.a"
        flags += [f"-Wl,-rpath,{flag[2:]}" for flag in flags if flag.startswith("-L")]
        program = self.folder / "program"
        self.succeeds(run("cc", HELLO, "-o", program, *flags))
        self.assertNotIn("libferry", self.succeeds(run("ldd", program)))
        self.greets(program)
