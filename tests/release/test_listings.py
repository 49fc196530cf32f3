"""The listings of the README and the manual compile, and do what the pages say."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from support import BUILD, SOURCE, Case, Result, plain_ranks, run, skip_without_gpu

README = SOURCE / "README.md"
PAGES = [README, *sorted((SOURCE / "docs").glob("*.md"))]
NVCC = os.environ["RELEASE_NVCC"]
MPI_HEADERS = os.environ["RELEASE_MPI_HEADERS"]
STRICT = ["-pedantic", "-Wall", "-Wextra", "-Werror", f"-I{SOURCE}/include"]
# What a listing may use without including it.
PRELUDE = "#include <ferry/device.h>\n#include <stdlib.h>\n"


def listings(language: str, pages: list[Path] = PAGES) -> Iterator[tuple[Path, int, str]]:
    """Yields the page, the line and the text of each."""
    for page in pages:
        text = page.read_text()
        for match in re.finditer(rf"^ *```{language}\n(.*?)^ *```", text, re.MULTILINE | re.DOTALL):
            yield page, text.count("\n", 0, match.start(1)) + 1, match[1]


def located(page: Path, line: int, text: str) -> str:
    return f'#line {line} "{page}"\n{text}'


class Listings(Case):
    def test_no_language_goes_unchecked(self) -> None:
        used = {name for page in PAGES for name in re.findall(r"```(\S+)", page.read_text())}
        self.assertEqual(used, {"c", "cuda", "python", "sh"})

    def test_each_compiles_alone_as_c_and_as_cpp(self) -> None:
        """C++ warns of the fields that a designated initialiser leaves at zero, and C does not."""
        compilers = (
            ["cc", "-xc", "-std=c11"],
            ["c++", "-xc++", "-std=c++20", "-Wno-missing-field-initializers", "-DOMPI_SKIP_MPICXX"],
        )
        source = self.folder / "listing"
        for page, line, text in listings("c"):
            with self.subTest(page=page.name, line=line):
                flags = [*STRICT, "-Wno-unused-function", "-c", "-o", os.devnull]
                if "ferry/mpi.h" in text:
                    if not Path(MPI_HEADERS, "mpi.h").exists():
                        self.skipTest("this build has no MPI")
                    flags += ["-isystem", MPI_HEADERS]
                source.write_text(PRELUDE + located(page, line, text))
                for compiler in compilers:
                    self.succeeds(run(*compiler, *flags, source))

    def test_those_in_cuda_compile(self) -> None:
        """The README's has a test of its own, by the README's command."""
        source = self.folder / "listing.cu"
        for page, line, text in listings("cuda", PAGES[1:]):
            with self.subTest(page=page.name, line=line):
                if not NVCC:
                    self.skipTest("this build has no CUDA")
                source.write_text(PRELUDE + located(page, line, text))
                flags = ["-std=c++20", f"-I{SOURCE}/include", "-c", "-o", f"{source}.o"]
                self.succeeds(run(NVCC, *flags, source))
        self.assertEqual(len(list(listings("cuda", [README]))), 1)

    def test_those_in_python_and_shell_parse(self) -> None:
        for page, line, text in listings("python"):
            compile("\n" * (line - 1) + text, page, "exec")
        for page, line, text in listings("sh"):
            self.succeeds(run("bash", "-n", "-c", text, f"{page}:{line}"))

    def test_on_two_ranks(self) -> None:
        """Each listing is a static function, so -Werror fails on one that listings.c leaves out."""
        with (self.folder / "pages.h").open("w") as out:
            for page, line, text in listings("c"):
                self.assertRegex(text, r"(?m)^static ")
                if "ferry/mpi.h" not in text:  # tests/launch runs the adapter
                    out.write(located(page, line, text))
        program = self.folder / "listings"
        flags = ["-std=c11", *STRICT, f"-I{self.folder}"]
        flags += [f"-L{BUILD}/lib", "-lferry", f"-Wl,-rpath,{BUILD}/lib"]
        self.succeeds(run("cc", SOURCE / "tests" / "release" / "listings.c", "-o", program, *flags))
        result = plain_ranks(2, program, env={"FERRY_CUDA": "off", "FERRY_TIMEOUT": "30"})
        self.assertEqual(self.succeeds(result), "rank 0 passed\nrank 1 passed\n")


class ReadmeCase(Case):
    def build_and_run(self, **variables: str) -> Result:
        """Builds the README's program by the README's command, against an installed Ferry."""
        if not NVCC:
            self.skipTest("this build has no CUDA")
        ((_, _, program),) = listings("cuda", [README])
        self.assertLess(program.count("\n"), 30)
        (self.folder / "hello.cu").write_text(program)
        (command,) = re.findall(r"(?m)^nvcc .*", README.read_text())
        self.succeeds(run(os.environ["TOOLS_CMAKE"], "--install", BUILD, "--prefix", self.folder))
        libdir = next(self.folder.rglob("libferry.so")).parent
        env = {
            "PATH": f"{Path(NVCC).parent}:{os.environ['PATH']}",
            "PKG_CONFIG_PATH": f"{libdir}/pkgconfig",
            "LD_LIBRARY_PATH": f"{libdir}:{os.environ.get('LD_LIBRARY_PATH', libdir)}",
        }
        self.succeeds(run("bash", "-c", f'cd "$0" && {command}', self.folder, env=env))
        return plain_ranks(2, self.folder / "hello", env={**env, **variables})


class Readme(ReadmeCase):
    def test_it_builds_and_says_when_there_is_no_gpu(self) -> None:
        result = self.build_and_run(CUDA_VISIBLE_DEVICES="")
        self.assertEqual(result.returncode, 1, result.stdout + result.stderr)
        self.assertIn("CUDA", result.stdout)


class ReadmeOnGpu(ReadmeCase):
    def test_the_kernel_sees_the_message(self) -> None:
        skip_without_gpu()
        self.assertEqual(self.succeeds(self.build_and_run()), "rank 1 got 42\n")
