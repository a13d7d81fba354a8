# SPDX-License-Identifier: GPL-2.0
"""Results, printed in the kernel's test format."""

from typing import NamedTuple

from lib.process import Status


class Result(NamedTuple):
    """Of a whole case. Both nodes arrive at the same status."""

    status: Status
    seconds: float = 0
    # Why it was skipped.
    reason: str = ""


def diagnose(text: str) -> None:
    for line in text.splitlines():
        print(f"# {line}")


class Report:
    def __init__(self, count: int) -> None:
        print(f"KTAP version 1\n1..{count}")
        self.statuses: list[Status] = []

    def add(self, name: str, result: Result) -> None:
        self.statuses.append(result.status)
        verdict = "not ok" if result.status == Status.FAILED else "ok"
        skipped = result.status == Status.SKIPPED
        note = f"SKIP {result.reason}" if skipped else f"{result.seconds:.1f} s"
        print(f"{verdict} {len(self.statuses)} {name} # {note}")

    def finish(self) -> Status:
        """Print the totals. Returns the exit status: a skip, unless some case ran."""
        passed, failed, skipped = map(
            self.statuses.count, (Status.PASSED, Status.FAILED, Status.SKIPPED)
        )
        diagnose(f"Totals: pass:{passed} fail:{failed} xfail:0 xpass:0 skip:{skipped} error:0")
        return Status.FAILED if failed else Status.PASSED if passed else Status.SKIPPED
