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


_KNOWN_FAULTS = (
    KnownFault(
        "siw takes a socket's callback lock with bottom halves on",
        r"SOFTIRQ-safe -> SOFTIRQ-unsafe lock order|possible irq lock inversion",
        (r"\(clock-AF_INET6?\)", r"\binet_child_forget\+", r"\bsiw_qp_llp_data_ready\+"),
    ),
    KnownFault(
        "iw_cm leaks the private data of an event that it drops",
        r"kmemleak: unreferenced object",
        (r"\bkmemdup\w*\+.*\n.*\bcm_event_handler\+",),
    ),
)


def identify(report: list[str]) -> str | None:
    """The name of the known fault that these lines report."""
    text = "\n".join(report)
    for fault in _KNOWN_FAULTS:
        if re.search(fault.heading, report[0]) and all(re.search(m, text) for m in fault.marks):
            return fault.name
    return None
