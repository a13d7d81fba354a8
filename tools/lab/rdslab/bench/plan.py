# SPDX-License-Identifier: GPL-2.0
"""The rows and columns of the benchmark."""

from dataclasses import dataclass

SOCKET_BUFFER_BYTES = 4 << 20


@dataclass(frozen=True)
class Clock:
    name: str
    solo: bool
    repeats: int
    seconds: int


# The wall clock is noisy; the instruction clock repeats itself, but its second is a long one.
WALL = Clock("wall", solo=False, repeats=5, seconds=5)
INSTRUCTIONS = Clock("insn", solo=True, repeats=3, seconds=1)
CLOCKS = (WALL, INSTRUCTIONS)


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    qperf_test: str
    message_bytes: int

    @property
    def is_stream(self) -> bool:
        return self.qperf_test == "rds_bw"


WORKS = (
    Work("lat-64", "64 B ping-pong", "rds_lat", 64),
    Work("stream-64", "64 B stream", "rds_bw", 64),
    Work("stream-8k", "8 KiB stream", "rds_bw", 8 << 10),
    Work("stream-1m", "1 MiB stream", "rds_bw", 1 << 20),
)


@dataclass(frozen=True)
class Row:
    clock: Clock
    work: Work

    @property
    def name(self) -> str:
        return f"{self.clock.name}-{self.work.name}"

    @property
    def is_rate(self) -> bool:
        """Whether the figure is a rate, where more is better, or a cost."""
        return self.work.is_stream and not self.clock.solo

    @property
    def unit(self) -> str:
        return "msg/s" if self.is_rate else "insn/msg" if self.clock.solo else "us"

    def figure(self, nanoseconds_per_message: float) -> float:
        if self.is_rate:
            return 1e9 / nanoseconds_per_message
        return nanoseconds_per_message if self.clock.solo else nanoseconds_per_message / 1e3


@dataclass(frozen=True)
class Subject:
    module: str
    provider: str

    @property
    def name(self) -> str:
        return f"{self.module}-{self.provider}"


ROWS = {row.name: row for row in (Row(clock, work) for clock in CLOCKS for work in WORKS)}
DEFAULT_ROWS = ["wall-stream-64", *(name for name, row in ROWS.items() if row.clock.solo)]
SUBJECTS = {
    subject.name: subject
    for subject in (Subject("c", "rxe"), Subject("rust", "rxe"), Subject("rust", "siw"))
}
