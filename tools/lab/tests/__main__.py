# SPDX-License-Identifier: GPL-2.0
"""Run the lab's own tests: python3 tools/lab/tests [PATTERN]"""

import sys
import unittest
from pathlib import Path

TESTS = Path(__file__).resolve().parent
sys.path.insert(0, str(TESTS.parent))

from rdslab.tally import Tally  # noqa: E402

loader = unittest.TestLoader()
loader.testNamePatterns = [f"*{pattern}*" for pattern in sys.argv[1:]] or None
result = unittest.TextTestRunner(sys.stdout, verbosity=2).run(loader.discover(str(TESTS)))
failed = len({getattr(test, "test_case", test).id() for test, _ in result.failures + result.errors})
skipped = len(result.skipped)
print(Tally(result.testsRun - failed - skipped, failed, skipped))
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
