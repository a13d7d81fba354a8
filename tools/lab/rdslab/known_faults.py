# SPDX-License-Identifier: GPL-2.0
"""Reports of the kernel's own faults that no test can avoid. See kernel-faults.rst."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownFault:
    name: str
    heading: str
    # Every one of these patterns is in the report.
    marks: tuple[str, ...]
    # What else it causes. Such a report is known only beside one of the fault itself.
    consequence: str | None = None

    def is_shown_by(self, report: list[str]) -> bool:
        return self._matches(report, self.marks)

    def explains(self, report: list[str]) -> bool:
        follows = self.consequence is not None and self._matches(report, (self.consequence,))
        return follows or self.is_shown_by(report)

    def _matches(self, report: list[str], marks: tuple[str, ...]) -> bool:
        text = "\n".join(report)
        return bool(re.search(self.heading, report[0])) and all(re.search(m, text) for m in marks)


_KNOWN_FAULTS = (
    KnownFault(
        "siw takes a socket's callback lock with bottom halves on",
        r"SOFTIRQ-safe -> SOFTIRQ-unsafe lock order|possible irq lock inversion",
        (
            r"\(clock-AF_INET6?\)",
            r"\binet_child_forget\+",
            r"\bsiw_(qp_llp|cm_llp|rtr)_(data_ready|write_space|state_change)\+",
        ),
    ),
    KnownFault(
        "iw_cm leaks a request that it drops",
        r"kmemleak: unreferenced object",
        (r"\bkmemdup\w*\+.*\n.*\bcm_event_handler\+",),
        r"\bsiw_(cep_alloc|cm_alloc_work|recv_mpa_rr)\+(?s:.*)\bsiw_cm_work_handler\+",
    ),
)


def found_in(reports: list[list[str]]) -> list[KnownFault]:
    return [fault for fault in _KNOWN_FAULTS if any(map(fault.is_shown_by, reports))]
