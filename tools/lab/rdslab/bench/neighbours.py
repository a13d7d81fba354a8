# SPDX-License-Identifier: GPL-2.0
"""The table of neighbours. The other end is workloads/neighbours.py."""

import json
from dataclasses import dataclass
from statistics import median, quantiles

from .bed import Bed
from .plan import RUST, C

ROW = "neighbours"
SUBJECTS = (C, RUST)
SECONDS = 2
# The C module goes on trying to reach absent peers for ever, so they come last.
TITLES = {
    "alone": "None",
    "paused_reader": "A paused reader",
    "flood": "A flood",
    "churn": "Socket churn",
    "killed": "Killed in mid-transfer",
    "absent_peers": "200 absent peers",
}


@dataclass(frozen=True)
class Echo:
    neighbour: str
    subject: str
    round_trips: int
    median_us: float
    p99_us: float


def sample(bed: Bed, neighbour: str, seconds: float) -> list[int]:
    """The round trips, in nanoseconds."""
    command = ["python3", "neighbours.py", neighbour, str(seconds)]
    answer = bed.ask(action="load", command=command)
    times: list[int] = json.loads(answer["output"])
    return times


def summarise(neighbour: str, subject: str, times: list[int]) -> Echo:
    p99 = quantiles(times, n=100, method="inclusive")[-1] if len(times) > 1 else times[0]
    return Echo(neighbour, subject, len(times), median(times) / 1e3, p99 / 1e3)


def table(echoes: list[Echo]) -> str:
    baselines = {echo.neighbour: echo for echo in echoes if echo.subject == C.name}
    lines = [
        f"{'Neighbour of a 64 B echo':27} {'Subject':9} {'Trips':>6} {'Median us':>10}   vs C "
        f"{'p99 us':>10}   vs C"
    ]
    for echo in echoes:
        c = baselines.get(echo.neighbour)
        middle = f"{c.median_us / echo.median_us:.2f}x" if c else "-"
        tail = f"{c.p99_us / echo.p99_us:.2f}x" if c else "-"
        lines.append(
            f"{TITLES[echo.neighbour]:27} {echo.subject:9} {echo.round_trips:6} "
            f"{echo.median_us:10,.0f} {middle:>6} {echo.p99_us:10,.0f} {tail:>6}"
        )
    return "\n".join(lines)
