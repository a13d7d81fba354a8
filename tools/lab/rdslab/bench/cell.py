# SPDX-License-Identifier: GPL-2.0
"""One subject in one row, and taking its samples."""

from dataclasses import dataclass, field, replace

from ..job import ADDRESSES
from . import burst, qperf, rdsctl
from .bed import Answer, Bed
from .plan import IDLE_SECONDS, Burst, Footprint, Qperf, Rdsctl, Row, Subject, Tool

# What carries over to hardware. The C module does not count the first two.
_COUNTERS = {
    "work_requests": ("ib_tx_posted",),
    "doorbells": ("ib_tx_doorbells",),
    "completions": ("ib_tx_cq_event", "ib_rx_cq_event"),
    "ack_frames": ("ib_ack_sent",),
}
_TRACED = ("allocations", "region_commands")
COUNTS = (*_COUNTERS, *_TRACED)
_BULK = "stream --size 1M"


@dataclass
class Cell:
    row: Row
    subject: Subject
    figures: list[float] = field(default_factory=list)
    # For each of COUNTS, what a datagram took in every sample.
    counts: dict[str, list[float]] = field(default_factory=dict)

    @property
    def tool(self) -> Tool:
        return self.row.tool_for(self.subject)

    @property
    def has_counts(self) -> bool:
        """Closing a crowd of sockets would outweigh the few datagrams of its samples."""
        return self.subject.protocol == "rds" and not self.row.crowds

    def sample(self, bed: Bed, samples: int = 1, *, sampled: bool = False) -> list[Answer]:
        """qperf takes each in a run of its own, and the other tools all in one."""
        if isinstance(self.tool, Qperf):
            answers = [self._run(bed, sampled=sampled) for _ in range(samples)]
            times = [qperf.nanoseconds_per_message(self.tool, one["output"]) for one in answers]
        else:
            answers = [self._run(bed, samples, sampled=sampled)]
            times = rdsctl.nanoseconds(self.row, answers[0]["output"])
        self.figures += map(self.row.figure, times)
        for answer in answers if self.has_counts and self.subject.provider != "tcp" else ():
            for count, value in per_datagram(answer).items():
                self.counts.setdefault(count, []).append(value)
        return answers

    def trace_allocations(self, bed: Bed) -> None:
        """What a longer run adds is the steady state. Tracing costs time, so it gives no figure."""
        longer = Cell(replace(self.row, seconds=self.row.seconds * 3), self.subject)
        short, long = (cell._run(bed, traced="allocations") for cell in (self, longer))
        added = datagrams(long) - datagrams(short)
        self.counts |= {count: [max(long[count] - short[count], 0) / added] for count in _TRACED}

    def _run(self, bed: Bed, samples: int = 1, **watching: object) -> Answer:
        tool, seconds = self.tool, self.row.seconds
        if isinstance(tool, Qperf):
            command = qperf.command(tool, self.subject, seconds)
            return bed.ask(action="load", command=command, busy_read=tool.busy_read, **watching)
        if isinstance(tool, Burst):
            if self.subject.provider != "tcp":
                bed.ask(action="add_hosts")
            command = burst.command(tool, self.subject, seconds, samples)
        else:
            assert isinstance(tool, Rdsctl)
            if tool.local:
                bed.ask(action="serve_locally")
            host = burst.HOSTS[0] if tool.local else ADDRESSES[2]
            command = rdsctl.command(tool.arguments, self.row, samples, host)
            watching["busy_read"] = tool.busy_read
        return bed.ask(action="load", command=command, announces=True, **watching)


def settle_memory(row: Row, bed: Bed) -> None:
    """A guest's first bulk stream leaves megabytes that outlast the module, whichever it is."""
    bed.ask(action="load", command=rdsctl.command(_BULK, row), announces=True)


def sample_memory(cells: list[Cell], bed: Bed, tos: int) -> None:
    """A new connection gives each cell the figure of its larger end.

    It has a new TOS, or over TCP, which has none, a new source address.
    """
    is_tcp = cells[0].subject.provider == "tcp"
    source, tos = (f"192.0.2.{100 + tos}", 0) if is_tcp else (ADDRESSES[1], tos)
    bulk = rdsctl.command(f"{_BULK} --tos {tos}", cells[0].row)
    kib = bed.ask(action="footprint", command=bulk, source=source, tos=tos, idle=IDLE_SECONDS)
    for cell in cells:
        held = kib["used" if cell.row.tool == Footprint(after_bulk=True) else "unused"]
        cell.figures.append(max(new - old for new, old in zip(held, kib["without"], strict=True)))


def per_datagram(answer: Answer) -> dict[str, float]:
    """Both ends together. A count is left out unless both ends keep it."""
    guests = answer["counters"]
    return {
        count: sum(guest[name] for guest in guests for name in names) / datagrams(answer)
        for count, names in _COUNTERS.items()
        if all(name in guest for guest in guests for name in names)
    }


def datagrams(answer: Answer) -> int:
    return sum(guest["recv_delivered"] for guest in answer["counters"])
