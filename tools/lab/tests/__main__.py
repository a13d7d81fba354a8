# SPDX-License-Identifier: GPL-2.0
"""Run the lab's own tests."""

import argparse
import sys
import unittest
from pathlib import Path

TESTS = Path(__file__).resolve().parent
sys.path.insert(0, str(TESTS.parent))

from rdslab.tally import Tally  # noqa: E402

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--full", action="store_true", help="also the slow ones, in full_*.py")
parser.add_argument("patterns", nargs="*", help="parts of the names of the tests to run")
arguments = parser.parse_args()

loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{pattern}*" for pattern in arguments.patterns] or None
tests = loader.discover(str(TESTS))
if arguments.full:
    tests.addTests(loader.discover(str(TESTS), "full_*.py"))
result = unittest.TextTestRunner(sys.stdout, verbosity=2).run(tests)
failed = len({getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors})
skipped = len(result.skipped)
print(Tally(result.testsRun - failed - skipped, failed, skipped))
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
