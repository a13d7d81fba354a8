# SPDX-License-Identifier: GPL-2.0
"""The rows and subjects of the benchmark."""

from dataclasses import dataclass

SOCKET_BUFFER_BYTES = 4 << 20
# Its configuration is ours, so figures do not move when Debian changes its own.
KERNEL = "minimal"
REPEATS = 5
WARMUP_SHARE = 0.25
# How long a connection rests after a bulk stream before its memory is read.
IDLE_SECONDS = 3

WALL, INSTRUCTIONS, MEMORY = "wall", "insn", "memory"


@dataclass(frozen=True)
class Subject:
    name: str
    # The sender's module, then the receiver's.
    modules: tuple[str, str]
    provider: str = "rxe"
    # The prefix of its qperf tests.
    protocol: str = "rds"
    adapters: tuple[str, ...] = ()

    @property
    def baseline(self) -> "Subject":
        """The C module, on the same transport."""
        return C_TCP if self.provider == "tcp" else C


C = Subject("c", ("c", "c"))
RUST = Subject("rust", ("rust", "rust"))
VERBS = Subject("verbs", ("c", "c"), protocol="rc")
TCP = Subject("tcp", ("c", "c"), protocol="tcp")
SIW = Subject("rust-siw", ("rust", "rust"), "siw")
RUST_TO_C = Subject("rust-to-c", ("rust", "c"))
C_TO_RUST = Subject("c-to-rust", ("c", "rust"))
# Only its counts mean anything, since the strict adapter copies and checks every byte.
MLX5 = Subject("rust-mlx5", ("rust", "rust"), adapters=("mlx5", "mlx5"))
C_TCP = Subject("c-tcp", ("c", "c"), "tcp")
RUST_TCP = Subject("rust-tcp", ("rust", "rust"), "tcp")
SUBJECTS = {
    subject.name: subject
    for subject in (C, RUST, VERBS, TCP, SIW, RUST_TO_C, C_TO_RUST, MLX5, C_TCP, RUST_TCP)
}


@dataclass(frozen=True)
class Qperf:
    test: str
    message_bytes: int
    # Whether RDS needs rdsctl in its place, to fill the send buffer before the sample.
    primed: bool = False
    # The microseconds of net.core.busy_read.
    busy_read: int = 0


@dataclass(frozen=True)
class Rdsctl:
    arguments: str
    # It is slow to set up and leaves state behind, so it comes last, with its samples in a row.
    crowds: bool = False
    # Both ends run in guest 1, which has a CPU for each.
    local: bool = False
    busy_read: int = 0


@dataclass(frozen=True)
class Burst:
    arguments: str = ""
    hosts: int = 1


@dataclass(frozen=True)
class Footprint:
    after_bulk: bool


Tool = Qperf | Rdsctl | Burst | Footprint


@dataclass(frozen=True)
class Row:
    work: str
    title: str
    clock: str
    tool: Tool
    subjects: tuple[Subject, ...]
    seconds: float
    # "rate", "time" for a message, "p99" of the round trips, or "size".
    measure: str

    @property
    def name(self) -> str:
        return f"{self.clock}-{self.work}"

    @property
    def is_rate(self) -> bool:
        """Whether more is better. The instruction clock gives only costs."""
        return self.measure == "rate" and self.clock == WALL

    @property
    def unit(self) -> str:
        if self.is_rate:
            return "msg/s"
        return {WALL: "us", INSTRUCTIONS: "insn", MEMORY: "KiB"}[self.clock]

    @property
    def crowds(self) -> bool:
        return isinstance(self.tool, Rdsctl) and self.tool.crowds

    @property
    def cpus(self) -> int:
        return 2 if isinstance(self.tool, Rdsctl) and self.tool.local else 1

    def tool_for(self, subject: Subject) -> Tool:
        if isinstance(self.tool, Qperf) and self.tool.primed and subject.protocol == "rds":
            return Rdsctl(f"stream --size {self.tool.message_bytes}")
        return self.tool

    def figure(self, nanoseconds: float) -> float:
        if self.is_rate:
            return 1e9 / nanoseconds
        return nanoseconds / 1e3 if self.clock == WALL else nanoseconds


_MODULES = (C, RUST)
_OVER_TCP = (C_TCP, RUST_TCP)
_PROTOCOLS = (*_MODULES, VERBS, TCP, *_OVER_TCP)
_STREAMS = (*_PROTOCOLS, SIW)
_MIXED_PAIRS = (RUST_TO_C, C_TO_RUST)


def _timed(
    work: str,
    title: str,
    tool: Qperf | Rdsctl,
    measure: str,
    seconds: tuple[float, float],
    subjects: tuple[Subject, ...] = _MODULES,
) -> list[Row]:
    """A row for each clock. The instruction clock's one guest cannot hold two modules."""
    alike = tuple(subject for subject in subjects if subject not in _MIXED_PAIRS)
    unchecked = tuple(subject for subject in subjects if not subject.adapters)
    return [
        Row(work, title, WALL, tool, unchecked, seconds[0], measure),
        Row(work, title, INSTRUCTIONS, tool, alike, seconds[1], measure),
    ]


def _burst(work: str, title: str, tool: Burst, subjects: tuple[Subject, ...] = _MODULES) -> Row:
    """One process is both ends, so there is only the instruction clock."""
    return Row(work, title, INSTRUCTIONS, tool, subjects, 0.1, "rate")


def _memory(work: str, title: str, *, after_bulk: bool) -> Row:
    return Row(work, title, MEMORY, Footprint(after_bulk), (*_MODULES, RUST_TCP), 0.5, "size")


# fmt: off
_ROWS = [
    _burst("burst-64", "64 B bursts, 1 port", Burst(), (*_MODULES, TCP, *_OVER_TCP)),
    _burst("burst-ports", "64 B bursts, 16 ports", Burst("-p 16")),
    _burst("burst-hosts", "64 B bursts, 8 hosts", Burst(hosts=8)),
    _burst("burst-1k", "1 KiB bursts", Burst("-s 1024")),
    # The send buffer holds 65,536 of these. Filling it takes a slow subject seconds, in which it
    # delivers less, and qperf has no warm-up. So the second row flatters a fast subject.
    *_timed("stream-64", "64 B stream", Qperf("bw", 64, primed=True),
            "rate", (1, 0.1), _STREAMS + _MIXED_PAIRS),
    *_timed("cold-64", "64 B stream, no warm-up", Qperf("bw", 64),
            "rate", (1.5, 0.1)),
    *_timed("requests", "64 B requests, 4 x 32 deep", Rdsctl("requests --tasks 4 --depth 32"),
            "rate", (1, 0.05)),
    *_timed("lat-64", "64 B ping-pong, one way", Qperf("lat", 64),
            "time", (0.4, 0.05), _PROTOCOLS + _MIXED_PAIRS),
    *_timed("busy-64", "The same, busy polling", Qperf("lat", 64, busy_read=1000),
            "time", (0.4, 0.05)),
    # Two guests that spin leave a host with two cores none for the network between them.
    Row("local", "Round trip on two CPUs", WALL, Rdsctl("spread", local=True),
        _MODULES, 0.5, "time"),
    Row("local-busy", "The same, busy polling", WALL, Rdsctl("spread", local=True, busy_read=1000),
        _MODULES, 0.5, "time"),
    *_timed("stream-8k", "8 KiB stream", Qperf("bw", 8 << 10),
            "rate", (0.8, 0.1), _STREAMS + _MIXED_PAIRS),
    *_timed("stream-1m", "1 MiB stream", Qperf("bw", 1 << 20),
            "rate", (1.2, 0.3), _STREAMS),
    *_timed("rdma-read", "256 KiB RDMA read", Rdsctl("rdma read --size 256K"),
            "rate", (0.8, 0.12), (*_MODULES, MLX5)),
    *_timed("rdma-write", "256 KiB RDMA write", Rdsctl("rdma write --size 256K"),
            "rate", (0.8, 0.12), (*_MODULES, MLX5)),
    *_timed("mixed", "64 B beside bulk, p99", Rdsctl("mixed --size 1M"),
            "p99", (2, 0.15)),
    *_timed("one-socket", "Round trip, 1 socket", Rdsctl("spread"),
            "time", (0.5, 0.04)),
    *_timed("sockets", "Round trip, 10,000 sockets", Rdsctl("spread --sockets 10000", crowds=True),
            "time", (0.5, 0.04)),
    # The C module's receive buffers for so many connections do not fit in a guest.
    *_timed("connections", "Round trip, 256 connections",
            Rdsctl("spread --connections 256", crowds=True), "time", (0.5, 0.04), (RUST,)),
    _memory("idle", "Idle connection", after_bulk=False),
    _memory("after-bulk", "Idle after a bulk stream", after_bulk=True),
]
# fmt: on
ROWS = {row.name: row for row in _ROWS}
