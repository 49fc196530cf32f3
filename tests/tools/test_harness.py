"""No test can vanish: the runners and the scripts say what was skipped or never ran."""

import os
import sys
from pathlib import Path

from support import BIN, SOURCE, Case, Result, run

CMAKE = os.environ["TOOLS_CMAKE"]
SAMPLES = BIN / "ferry-test-samples"
UNITTESTS = SOURCE / "tests" / "harness" / "unittests.py"

CLASSES = """
import unittest

class Empty(unittest.TestCase):
    pass

class Mixed(unittest.TestCase):
    def test_passes(self):
        pass

    def test_skips_twice(self):
        for i in range(2):
            with self.subTest(i):
                self.skipTest("the tide is out")

class Absent(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        raise unittest.SkipTest("the shop is shut")

    def test_never_runs(self):
        pass

class Failing(unittest.TestCase):
    def test_fails(self):
        self.fail()
"""


class Runner(Case):
    def closes(self, result: Result, status: int, line: str) -> None:
        self.fails(result, status)
        self.assertEqual(result.stdout.splitlines()[-1], line)

    def samples(self, *names: str) -> Result:
        return run(SAMPLES, *(f"samples.{name}" for name in names))

    def unittests(self, *names: str) -> Result:
        (self.folder / "classes.py").write_text(CLASSES)
        classes = (f"classes.{name}" for name in names)
        return run(sys.executable, UNITTESTS, *classes, env={"PYTHONPATH": str(self.folder)})

    def test_every_pattern_must_name_a_case_of_the_run(self) -> None:
        for dead in ("samples.typo", "!samples.typo", "samples.passes/3", "samples.is_long"):
            for options in ([], ["--list"]):
                result = run(SAMPLES, *options, "samples.passes", dead)
                self.fails(result, 2, f"'{dead}' names no case")
                self.assertEqual(result.stdout, "")
        self.fails(run(SAMPLES, "samples.passes", "!samples"), 2, "leave no case")
        listed = run(SAMPLES, "--list", "samples.passes", "!*/1")
        self.assertEqual(self.succeeds(listed), "samples.passes/2\n")

    def test_the_closing_line_counts_each_outcome(self) -> None:
        self.closes(self.samples("passes", "skips"), 0, "2 passed, 0 failed, 2 skipped, 0 not run")
        self.closes(self.samples("skips"), 77, "0 passed, 0 failed, 2 skipped, 0 not run")
        self.closes(self.samples("passes", "fails"), 1, "2 passed, 1 failed, 0 skipped, 0 not run")

    def test_a_run_that_loses_its_device_fails(self) -> None:
        line = "2 passed, 0 failed, 0 skipped, {} not run: the device is gone"
        self.closes(self.samples("passes", "loses"), 1, line.format(1))
        self.closes(self.samples("passes", "loses", "comes_last"), 1, line.format(2))

    def test_a_run_that_never_had_its_device_is_skipped(self) -> None:
        line = "{} passed, 0 failed, 0 skipped, 2 not run: the device is gone"
        self.closes(self.samples("loses", "comes_last"), 77, line.format(0))
        self.closes(self.samples("needs_no_device", "loses", "comes_last"), 77, line.format(1))

    def test_unittest_classes_end_in_the_same_way(self) -> None:
        self.closes(self.unittests("Mixed"), 0, "1 passed, 0 failed, 2 skipped")
        self.closes(self.unittests("Absent"), 77, "0 passed, 0 failed, 1 skipped")
        self.closes(self.unittests("Mixed", "Failing"), 1, "1 passed, 1 failed, 2 skipped")
        self.fails(self.unittests("Mixed", "Empty"), 2, "'classes.Empty' names no case")
        self.fails(self.unittests("Mixed", "Typo"), 1, "Typo")


class Summary(Case):
    def setUp(self) -> None:
        super().setUp()
        (self.folder / "classes.py").write_text(CLASSES)
        suites: dict[str, list[str | Path]] = {
            "whole": [SAMPLES, "samples.passes"],
            "first": [SAMPLES, "samples.passes", "samples.skips"],
            "second": [SAMPLES, "samples.passes", "samples.skips/1"],
            "absent": [SAMPLES, "samples.loses", "samples.comes_last"],
            "python": [sys.executable, UNITTESTS, "classes.Mixed"],
            "shell": ["sh", "-c", "echo skipped: needs a shell && exit 77"],
        }
        lines = ["cmake_minimum_required(VERSION 3.18)", "project(P NONE)", "enable_testing()"]
        for name, command in suites.items():
            words = " ".join(f'"{word}"' for word in command)
            lines += [
                f"add_test({name} {words})",
                f"set_tests_properties({name} PROPERTIES LABELS gpu SKIP_RETURN_CODE 77",
                f'  ENVIRONMENT "PYTHONPATH={self.folder}")',
            ]
        (self.folder / "CMakeLists.txt").write_text("\n".join(lines))
        self.succeeds(run(CMAKE, "-S", self.folder, "-B", self.folder / "build"))

    def test_gpu_check_ends_with_what_did_not_run(self) -> None:
        script, build = SOURCE / "scripts" / "gpu-check", self.folder / "build"
        text = self.succeeds(run(script, "--build-dir", build, "--jobs", "1", "test"))
        self.assertCountEqual(
            text.partition("== summary")[2].partition("Not tested:\n")[2].splitlines(),
            [
                "  3 cases in first (2), second (1): the moon is down",
                "  2 cases in python (2): the tide is out",
                "  1 whole suite: the device is gone",
                "  1 whole suite: needs a shell",
            ],
        )
