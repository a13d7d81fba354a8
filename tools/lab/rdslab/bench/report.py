# SPDX-License-Identifier: GPL-2.0
"""The benchmark's table and JSON."""

from dataclasses import asdict, dataclass
from statistics import median

from .plan import Row, Subject
from .schedule import Samples

_LEGEND = (
    "Speed is relative to {baseline}: above 1 is faster. Spread is (max - min) / median.\n"
    "insn/msg counts the instructions of both ends and of the provider."
)


@dataclass(frozen=True)
class Result:
    row: str
    work: str
    clock: str
    subject: str
    unit: str
    median: float
    spread: float
    speed: float
    samples: list[float]


def summarise(samples: Samples, subjects: list[Subject]) -> list[Result]:
    """The first subject is the baseline."""
    return [
        _result(row, subject, figures, median(columns[0]))
        for row, columns in samples.items()
        for subject, figures in zip(subjects, columns, strict=True)
    ]


def table(results: list[Result]) -> str:
    lines = [f"{'Work':15} {'Clock':6} {'Module':9} {'Median':>12} {'':8} {'Spread':>7}   Speed"]
    previous_row = None
    for result in results:
        work, clock = (result.work, result.clock) if result.row != previous_row else ("", "")
        previous_row = result.row
        spread = f"{result.spread:.1%}" if len(result.samples) > 1 else "-"
        lines.append(
            f"{work:15} {clock:6} {result.subject:9} {result.median:12,.0f} {result.unit:8} "
            f"{spread:>7} {result.speed:6.2f}x"
        )
    return "\n".join([*lines, "", _LEGEND.format(baseline=results[0].subject)])


def as_json(results: list[Result], setup: dict[str, object]) -> dict[str, object]:
    return {"setup": setup, "results": [asdict(result) for result in results]}


def _result(row: Row, subject: Subject, figures: list[float], baseline: float) -> Result:
    middle = median(figures)
    return Result(
        row=row.name,
        work=row.work.title,
        clock=row.clock.name,
        subject=subject.name,
        unit=row.unit,
        median=middle,
        spread=(max(figures) - min(figures)) / middle,
        speed=middle / baseline if row.is_rate else baseline / middle,
        samples=figures,
    )
