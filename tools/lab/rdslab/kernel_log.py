# SPDX-License-Identifier: GPL-2.0
"""Recognising a kernel's reports of its own faults."""

import re
from collections import deque

_TAIL_LINES = 40
_REPORT_LINES = 150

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
            # From guest/init, since a checker can stop without a report of its own.
            r"lab: (lockdep|kmemleak) is off",
            r"lab_adapter: breach",
        )
    )
)


def is_report(line: str) -> bool:
    return _REPORT.search(line) is not None


class KernelLog:
    """One guest's log. Picks out the reports, and keeps the rest for a post-mortem."""

    def __init__(self, *, show_all: bool) -> None:
        self.first_report: str | None = None
        self._show_all = show_all
        self._report_lines_left = 0
        self._unshown: deque[str] = deque(maxlen=_TAIL_LINES)

    def add(self, line: str) -> list[str]:
        """Take a line, and return the lines to show now."""
        self._unshown.append(line)
        if is_report(line):
            self.first_report = self.first_report or _TIMESTAMP.sub("", line)
            self._report_lines_left = _REPORT_LINES
        if not (self._show_all or self._report_lines_left):
            return []
        self._report_lines_left = max(self._report_lines_left - 1, 0)
        return self._take_unshown()

    def show_from_now_on(self) -> list[str]:
        """Return the tail of the log, and hold nothing back from here on."""
        self._show_all = True
        return self._take_unshown()

    def _take_unshown(self) -> list[str]:
        lines = list(self._unshown)
        self._unshown.clear()
        return lines
