# SPDX-License-Identifier: GPL-2.0
"""Adding up the results of test suites that report in different ways."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_CARGO = re.compile(r"test result: \w+\. (\d+) passed; (\d+) failed; (\d+) ignored")
_PLAIN = re.compile(r"(?:\w+: )?(\d+) passed, (\d+) failed(?:, (\d+) skipped)?$")


@dataclass(frozen=True)
class Tally:
    passed: int = 0
    failed: int = 0
    skipped: int = 0

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.passed + other.passed, self.failed + other.failed, self.skipped + other.skipped
        )

    def __str__(self) -> str:
        skipped = f", {self.skipped} skipped" if self.skipped else ""
        return f"{self.passed} passed, {self.failed} failed{skipped}"


def of_suite(lines: Iterable[str], status: int) -> Tally:
    """Cargo closes each binary with a line of its own; other suites close with one total."""
    tally = Tally()
    for line in lines:
        if match := _CARGO.match(line):
            tally += Tally(*map(int, match.groups()))
        elif match := _PLAIN.match(line):
            tally = Tally(*map(int, match.groups("0")))
    # A suite that crashed or ran nothing has failed, whatever it counted.
    if not tally.failed and (status != 0 or not tally.passed):
        tally += Tally(failed=1)
    return tally
