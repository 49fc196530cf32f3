"""Runs one class of tests for CTest, which takes exit status 77 to mean that all were skipped."""

import sys
import unittest

if __name__ == "__main__":
    result = unittest.main(module=None, verbosity=2, exit=False).result
    if not result.wasSuccessful():
        sys.exit(1)
    sys.exit(77 if len(result.skipped) >= result.testsRun else 0)
