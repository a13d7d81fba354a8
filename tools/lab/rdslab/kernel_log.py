# SPDX-License-Identifier: GPL-2.0
"""Recognising a kernel's reports of its own faults."""

import re
from collections import deque

from . import known_faults

_TAIL_LINES = 40
_REPORT_LINES = 150
# Lockdep's reports are the longest.
_KEPT_LINES = 1000

_TIMESTAMP = re.compile(r"^\[ *\d+\.\d+\] ?")
_REPORT = re.compile(
    "|".join(
        (
            # KASAN and atomic-sleep reports too. Slab reports read "BUG name", with no colon.
            r"\bBUG\b",
            # Lockdep too.
            r"\bWARNING\b",
            r"\bOops\b",
            r"\bUBSAN:",
            r"\bODEBUG:",
            r"Kernel panic",
            r"panicked at",
            r"general protection fault",
            r"INFO: task .* blocked",
            r"detected (expedited )?stall",
            r"INFO: trying to register non-static key",
            r"kmemleak: .*(suspected memory leak|unreferenced object)",
            r"unregister_netdevice: waiting for",
        )
    )
)
# The end of a run lists the objects that it counts.
_LEAK_COUNT = re.compile(r"kmemleak: \d+ new suspected memory leaks")


def is_report(line: str) -> bool:
    return _REPORT.search(line) is not None


class KernelLog:
    """One guest's log. Picks out the reports, and keeps the rest for a post-mortem."""

    def __init__(self, *, show_all: bool) -> None:
        self._reports: list[list[str]] = []
        self._show_all = show_all
        self._report_lines_left = 0
        self._unshown: deque[str] = deque(maxlen=_TAIL_LINES)

    def add(self, line: str) -> list[str]:
        """Take a line, and return the lines to show now."""
        self._unshown.append(line)
        if is_report(line):
            self._reports.append([])
            self._report_lines_left = _REPORT_LINES
        if self._reports and len(self._reports[-1]) < _KEPT_LINES:
            self._reports[-1].append(_TIMESTAMP.sub("", line))
        if not (self._show_all or self._report_lines_left):
            return []
        self._report_lines_left = max(self._report_lines_left - 1, 0)
        return self._take_unshown()

    def first_report(self, *, excuse_known: bool) -> str | None:
        faults = known_faults.found_in(self._reports)
        for report in self._reports:
            known = any(fault.explains(report) for fault in faults) or _LEAK_COUNT.match(report[0])
            if not (excuse_known and known):
                return report[0]
        return None

    def known_faults(self) -> set[str]:
        return {fault.name for fault in known_faults.found_in(self._reports)}

    def show_from_now_on(self) -> list[str]:
        """Return the tail of the log, and hold nothing back from here on."""
        self._show_all = True
        return self._take_unshown()

    def _take_unshown(self) -> list[str]:
        lines = list(self._unshown)
        self._unshown.clear()
        return lines
