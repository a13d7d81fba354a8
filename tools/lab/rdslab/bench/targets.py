# SPDX-License-Identifier: GPL-2.0
"""What rds_rust aims for, and whether a run shows it."""

import operator
from contextlib import suppress
from dataclasses import dataclass

from .plan import (
    C_TCP,
    C_TO_RUST,
    MEMORY,
    MLX5,
    ROWS,
    RUST,
    RUST_TCP,
    RUST_TO_C,
    SIW,
    VERBS,
    C,
    Subject,
)
from .results import Result, advantage

Measured = dict[tuple[str, str], Result]

_RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}


@dataclass(frozen=True)
class Verdict:
    row: str
    what: str
    value: float
    goal: str
    met: bool


def _verdict(row: str, what: str, value: float, goal: str) -> Verdict:
    relation, bound = goal.split()
    return Verdict(row, what, value, goal, _RELATIONS[relation](value, float(bound)))


@dataclass(frozen=True)
class _Speed:
    row: str
    goal: str = ">= 1"
    subject: Subject = RUST
    rival: Subject = C

    def judge(self, measured: Measured) -> Verdict:
        ours, theirs = measured[self.row, self.subject.name], measured[self.row, self.rival.name]
        speed = advantage(ours.median, theirs.median, is_rate=ours.is_rate)
        return _verdict(self.row, f"speed, {ours.subject} / {theirs.subject}", speed, self.goal)


@dataclass(frozen=True)
class _Scaling:
    row: str

    def judge(self, measured: Measured) -> Verdict:
        many, one = measured[self.row, RUST.name], measured["insn-one-socket", RUST.name]
        return _verdict(self.row, "cost, many / one", many.median / one.median, "<= 1.2")


@dataclass(frozen=True)
class _Size:
    row: str
    goal: str = "<= 128"
    subject: Subject = RUST

    def judge(self, measured: Measured) -> Verdict:
        size = measured[self.row, self.subject.name]
        return _verdict(self.row, f"KiB, {size.subject}", size.median, self.goal)


@dataclass(frozen=True)
class _Count:
    row: str
    count: str
    goal: str
    subject: Subject = RUST

    def judge(self, measured: Measured) -> Verdict:
        value = measured[self.row, self.subject.name].per_datagram[self.count]
        return _verdict(self.row, f"{self.count.replace('_', ' ')} a datagram", value, self.goal)


# In every other row it is to be no slower than C: a gain on one clock is no loss on the other.
_LEADS = {
    "insn-burst-64": ">= 5.5",
    "insn-burst-ports": ">= 5",
    "insn-burst-hosts": ">= 3.2",
    "insn-burst-1k": ">= 3.2",
    "wall-stream-64": ">= 15",
    "wall-cold-64": ">= 15",
    "wall-requests": ">= 5",
    "insn-lat-64": ">= 1.15",
    "insn-stream-8k": ">= 1.7",
    "insn-stream-1m": ">= 1.68",
    "insn-mixed": ">= 1.45",
    "insn-rdma-read": ">= 1.05",
    "insn-rdma-write": ">= 1.05",
}
_TCP_LEADS = {"insn-burst-64": ">= 3", "insn-stream-64": ">= 3"}
_TIMED = [name for name, row in ROWS.items() if row.clock != MEMORY]
_TARGETS: list[_Speed | _Scaling | _Size | _Count] = [
    *(_Speed(row, _LEADS.get(row, ">= 1")) for row in _TIMED),
    _Speed("insn-lat-64", "> 1", rival=VERBS),
    *(_Speed(row, subject=pair) for row in _TIMED for pair in (RUST_TO_C, C_TO_RUST)),
    *(_Speed(row, subject=SIW, rival=RUST) for row in _TIMED),
    *(_Speed(row, _TCP_LEADS.get(row, ">= 1"), RUST_TCP, C_TCP) for row in _TIMED),
    _Scaling("insn-sockets"),
    _Scaling("insn-connections"),
    _Size("memory-idle"),
    _Size("memory-after-bulk"),
    _Size("memory-idle", "<= 64", RUST_TCP),
    _Size("memory-after-bulk", "<= 64", RUST_TCP),
    _Count("wall-stream-64", "work_requests", "< 0.1"),
    _Count("insn-stream-64", "work_requests", "< 0.1"),
    # None for each datagram. This leaves room for one to a full frame.
    _Count("insn-stream-64", "allocations", "< 0.1"),
    _Count("insn-stream-8k", "allocations", "< 0.1"),
    # Each end lists the pieces of the message.
    _Count("insn-stream-1m", "allocations", "< 3"),
    # Each is a firmware command on an adapter.
    _Count("insn-rdma-read", "region_commands", "<= 0", MLX5),
    _Count("insn-rdma-write", "region_commands", "<= 0", MLX5),
]


def judge(results: list[Result]) -> list[Verdict]:
    """The targets whose figures were all measured, in the order of the rows."""
    measured = {(result.row, result.subject): result for result in results}
    verdicts = []
    for target in _TARGETS:
        with suppress(KeyError):
            verdicts.append(target.judge(measured))
    return sorted(verdicts, key=lambda verdict: list(ROWS).index(verdict.row))
