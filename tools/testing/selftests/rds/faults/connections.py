# SPDX-License-Identifier: GPL-2.0
"""The module's report on its connections, in debugfs."""

import re

from lib import check, lab, module

# Local address, remote address, type of service.
Path = tuple[str, str, int]

_PHASE = re.compile(r"^(?:tcp )?<(.*),(.*),(\d+)>: (\w+)$", re.MULTILINE)


def name(path: Path) -> str:
    """As the kernel log gives it."""
    return "<{},{},{}>".format(*path)


def phases() -> dict[Path, str]:
    found = _PHASE.findall(lab.read(module.REPORT))
    return {(local, remote, int(tos)): phase for local, remote, tos, phase in found}


def wait_for_phase(path: Path, *wanted: str) -> None:
    check.wait_until(lambda: phases().get(path) in wanted)


def _entry(path: Path) -> str:
    return _PHASE.split(lab.read(module.REPORT).partition(f"{name(path)}: ")[2])[0]


def endings(path: Path) -> list[str]:
    """Why its last four attempts or links ended, the latest first."""
    return re.findall(r"ended \d+ ms ago: (.*)", _entry(path))


def causes(path: Path, kind: str) -> list[str]:
    """The first causes of those that have "dropped" or "failed", in words."""
    phases = "Up" if kind == "dropped" else "Resolving|Connecting|Opening"
    return re.findall(rf"^    while (?:{phases}): (.*)", _entry(path), re.MULTILINE)


def ring_is_empty(path: Path) -> bool:
    ((head, tail),) = re.findall(r"head=(\d+) tail=(\d+)", _entry(path))
    return bool(head == tail)
