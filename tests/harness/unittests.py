"""Runs unittest classes for CTest, and closes with the lines and exit status of runner.c.

usage: unittests.py MODULE.CLASS...
"""

from __future__ import annotations

import sys
import unittest

EXIT_USAGE = 2
EXIT_SKIP = 77


class Result(unittest.TextTestResult):
    """Counts the successes, since a skip may be that of a whole class or of one subtest."""

    passed = 0

    def addSuccess(self, test: unittest.TestCase) -> None:
        super().addSuccess(test)
        self.passed += 1


def main(module: str | None) -> None:
    # The stubs want a class that is generic in its stream, which the real one is not.
    runner = unittest.TextTestRunner(verbosity=2, resultclass=Result)  # type: ignore[arg-type]
    program = unittest.main(module, testRunner=runner, exit=False)
    result = program.result
    assert isinstance(result, Result)
    for test, reason in result.skipped:
        print(f"skip {test.id()}: {reason}")
    failed = len(result.failures) + len(result.errors) + len(result.unexpectedSuccesses)
    print(f"{result.passed} passed, {failed} failed, {len(result.skipped)} skipped")
    for name in sys.argv[1:]:
        loader = unittest.TestLoader()
        if not loader.loadTestsFromName(name, sys.modules.get(module or "")).countTestCases():
            print(f"'{name}' names no case", file=sys.stderr)
            sys.exit(EXIT_USAGE)
    if failed:
        sys.exit(1)
    sys.exit(0 if result.passed else EXIT_SKIP)


if __name__ == "__main__":
    main(None)
