# SPDX-License-Identifier: GPL-2.0
"""The module's trace events."""

import re
from itertools import pairwise
from typing import NamedTuple

from faults.connections import Path
from lib import check, lab

_TRACING = "/sys/kernel/tracing"
EVENTS = f"{_TRACING}/events/rds_rust"
# Only `detail` can hold spaces, and it ends its line.
_FIELD = re.compile(r"(\w+)=((?<=detail=).*|\S*)")


class Event(NamedTuple):
    time: float
    # As they are printed: an enum by its name, and a number as text.
    fields: dict[str, str]

    @property
    def path(self) -> Path:
        return self.fields["local"], self.fields["peer"], int(self.fields["tos"])


class Ending(NamedTuple):
    phase: str
    # In the words of the kernel log.
    cause: str
    # Since the attempt began.
    seconds: float


class Trace:
    """Records one kind of event for as long as the `with` block lasts.

    where: a filter for the kernel to apply, in the syntax of tracefs
    """

    def __init__(self, kind: str, where: str = "") -> None:
        self._directory = f"{EVENTS}/rds_rust_{kind}"
        self._line = re.compile(rf" ([\d.]+): rds_rust_{kind}: (.*)")
        self._where = where

    def __enter__(self) -> "Trace":
        lab.write(f"{_TRACING}/trace", "")
        if self._where:
            lab.write(f"{self._directory}/filter", self._where)
        lab.write(f"{self._directory}/enable", 1)
        return self

    def __exit__(self, *_: object) -> None:
        lab.write(f"{self._directory}/enable", 0)
        if self._where:
            lab.write(f"{self._directory}/filter", 0)

    def events(self, path: Path | None = None) -> list[Event]:
        found = self._line.findall(lab.read(f"{_TRACING}/trace"))
        events = [Event(float(at), dict(_FIELD.findall(text))) for at, text in found]
        return [event for event in events if path is None or event.path == path]

    def values(self, field: str, path: Path | None = None) -> list[str]:
        """One field of each event."""
        return [event.fields[field] for event in self.events(path)]

    def first_ending(self, path: Path) -> Ending:
        """For `state` events, of which only one that ends an attempt or a link gives a cause."""
        check.wait_until(lambda: any(cause != "None" for cause in self.values("cause", path)))
        events = self.events(path)
        before, end = next(pair for pair in pairwise(events) if pair[1].fields["cause"] != "None")
        return Ending(before.fields["phase"], end.fields["detail"], end.time - events[0].time)
