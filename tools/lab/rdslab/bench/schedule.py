# SPDX-License-Identifier: GPL-2.0
"""Taking the samples. Subjects take turns, and each turn boots fresh guests."""

import os
import sys
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool

from .. import cache, runner
from ..console import LabError, step
from ..job import Job
from . import qperf
from .plan import CLOCKS, Clock, Row, Subject

# For each row, and for each subject in order, the figure from every repeat.
Samples = dict[Row, list[list[float]]]

_MAX_PARALLEL_GUESTS = 4
# Far more host seconds than a second of the instruction clock takes.
_TIMEOUT_PER_SECOND = 120


@dataclass(frozen=True)
class _Turn:
    column: int
    subject: Subject
    clock: Clock
    rows: list[Row]
    seconds: int


def collect(
    rows: list[Row], subjects: list[Subject], repeats: int | None, seconds: int | None
) -> Samples:
    samples: Samples = {row: [[] for _ in subjects] for row in rows}
    for clock in CLOCKS:
        on_clock = [row for row in samples if row.clock == clock]
        if not on_clock:
            continue
        turns = [
            _Turn(column, subject, clock, on_clock, seconds or clock.seconds)
            for _ in range(repeats or clock.repeats)
            for column, subject in enumerate(subjects)
        ]
        # Only the instruction clock is deaf to what else the host is doing.
        parallel = min(len(os.sched_getaffinity(0)), _MAX_PARALLEL_GUESTS) if clock.solo else 1
        doing = f"measuring on the {clock.name} clock"
        with step(doing, f"{len(turns)} boots"), ThreadPool(parallel) as pool:
            for turn, figures in zip(turns, pool.imap(_take, turns), strict=True):
                for row, figure in zip(turn.rows, figures, strict=True):
                    samples[row][turn.column].append(figure)
                    progress = f"  {turn.subject.name:9} {row.name:15} {figure:12,.0f} {row.unit}"
                    print(progress, file=sys.stderr)
    return samples


def _take(turn: _Turn) -> list[float]:
    tests = [qperf.arguments(row.work, turn.seconds) for row in turn.rows]
    job = Job(
        command=("python3", "measure.py", "solo" if turn.clock.solo else "pair", *tests),
        share=cache.LAB / "workloads",
        provider=turn.subject.provider,
        modules=(turn.subject.module,) * 2,
        timeout=_TIMEOUT_PER_SECOND * turn.seconds * len(tests),
        solo=turn.clock.solo,
    )
    output: list[str] = []
    problems = runner.run(job, lambda _guest, line: output.append(line))
    results = qperf.parse(output)
    if problems or len(results) != len(tests):
        raise LabError("\n".join([f"measuring {turn.subject.name} failed:", *output, *problems]))
    return [
        row.figure(qperf.nanoseconds_per_message(row.work, fields))
        for row, fields in zip(turn.rows, results, strict=True)
    ]
