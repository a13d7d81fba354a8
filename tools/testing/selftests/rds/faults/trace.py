# SPDX-License-Identifier: GPL-2.0
"""The module's trace events."""

import re
from itertools import pairwise
from typing import NamedTuple

from faults import connections
from faults.connections import Path
from lib import check, lab

_TRACING = "/sys/kernel/tracing"
_LINE = re.compile(r" ([\d.]+): rds_rust_\w+: (\S+) head=\d+ tail=\d+ credits=\S+ value=(\S+) (.*)")


class Event(NamedTuple):
    time: float
    connection: str
    value: int
    note: str


class Ending(NamedTuple):
    phase: str
    cause: str
    # Since the attempt began.
    seconds: float


class Trace:
    """Records one kind of event for as long as the `with` block lasts."""

    def __init__(self, kind: str) -> None:
        self._switch = f"{_TRACING}/events/rds_rust/rds_rust_{kind}/enable"

    def __enter__(self) -> "Trace":
        open(f"{_TRACING}/trace", "w").close()
        lab.write(self._switch, 1)
        return self

    def __exit__(self, *_: object) -> None:
        lab.write(self._switch, 0)

    def events(self, path: Path | None = None) -> list[Event]:
        found = _LINE.findall(lab.read(f"{_TRACING}/trace"))
        events = [Event(float(at), name, int(value), note) for at, name, value, note in found]
        return [e for e in events if path is None or e.connection == connections.name(path)]

    def first_ending(self, path: Path) -> Ending:
        """For `state` events, of which only one that ends an attempt or a link gives a cause."""
        check.wait_until(lambda: any(": " in event.note for event in self.events(path)))
        events = self.events(path)
        before, end = next(pair for pair in pairwise(events) if ": " in pair[1].note)
        return Ending(before.note, end.note.partition(": ")[2], end.time - events[0].time)
