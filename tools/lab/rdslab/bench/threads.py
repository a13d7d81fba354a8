# SPDX-License-Identifier: GPL-2.0
"""The table of sending threads, in one guest that has a CPU for each."""

import json
from dataclasses import dataclass
from itertools import product
from statistics import median

from . import burst
from .bed import Bed
from .cell import datagrams
from .plan import RUST, Burst, C, Subject

ROW = "threads"
SUBJECTS = (C, RUST)
SECONDS = 1
CPUS = 4
# Whether each thread has a connection of its own, and the number of threads.
LOADS = [(False, 1), *product((False, True), (2, CPUS))]

Load = tuple[bool, int]


@dataclass(frozen=True)
class Scaling:
    subject: str
    threads: int
    connections: int
    messages_per_second: float
    lock_waits_per_1000: float


def _command(subject: Subject, load: Load, seconds: float) -> list[str]:
    is_apart, threads = load
    return burst.command(Burst(f"-t {threads} {'-c' if is_apart else ''}"), subject, seconds)


def rate(bed: Bed, subject: Subject, load: Load, seconds: float) -> float:
    answer = bed.ask(action="load", command=_command(subject, load, seconds), announces=True)
    nanoseconds: float = json.loads(answer["output"])["ns_per_message"]
    return 1e9 / nanoseconds


def summarise(
    bed: Bed, subject: Subject, load: Load, seconds: float, rates: list[float]
) -> Scaling:
    """Tracing costs time, so the waits are counted in a run of their own."""
    command = _command(subject, load, seconds)
    answer = bed.ask(action="load", command=command, announces=True, traced="lock_waits")
    is_apart, threads = load
    waits = 1000 * answer["lock_waits"] / datagrams(answer)
    return Scaling(subject.name, threads, threads if is_apart else 1, median(rates), waits)


def table(results: list[Scaling]) -> str:
    rates = {(r.subject, r.threads, r.connections): r.messages_per_second for r in results}
    lines = ["Threads Connections Subject       msg/s  vs one   vs C  Lock waits in 1,000"]
    for result in results:
        own = result.messages_per_second
        c = rates.get((C.name, result.threads, result.connections))
        lines.append(
            f"{result.threads:7} {result.connections:11} {result.subject:9} {own:9,.0f} "
            f"{own / rates[result.subject, 1, 1]:6.2f}x {f'{own / c:.2f}x' if c else '-':>6} "
            f"{result.lock_waits_per_1000:20.2f}"
        )
    return "\n".join(lines)
