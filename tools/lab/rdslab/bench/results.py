# SPDX-License-Identifier: GPL-2.0
"""The statistics of the samples."""

from dataclasses import dataclass
from statistics import median

from .cell import Cell


@dataclass(frozen=True)
class Result:
    row: str
    work: str
    clock: str
    subject: str
    unit: str
    is_rate: bool
    median: float
    # (max - min) / median
    spread: float | None
    # Above 1 is better than the C module.
    versus_c: float | None
    samples: list[float]
    per_datagram: dict[str, float]


def summarise(cells: list[Cell]) -> list[Result]:
    measured = [cell for cell in cells if cell.figures]
    medians = {(cell.row, cell.subject): median(cell.figures) for cell in measured}
    baselines = [medians.get((cell.row, cell.subject.baseline)) for cell in measured]
    return [
        _result(cell, None if cell.subject.adapters else baseline)
        for cell, baseline in zip(measured, baselines, strict=True)
    ]


def advantage(figure: float, other: float, *, is_rate: bool) -> float:
    """How many times better `figure` is."""
    return figure / other if is_rate else other / figure


def _result(cell: Cell, baseline: float | None) -> Result:
    row, figures = cell.row, cell.figures
    middle = median(figures)
    # Memory is a difference, which noise can bring to nothing.
    usable = middle > 0
    return Result(
        row=row.name,
        work=row.title,
        clock=row.clock,
        subject=cell.subject.name,
        unit=row.unit,
        is_rate=row.is_rate,
        median=middle,
        spread=(max(figures) - min(figures)) / middle if usable and len(figures) > 1 else None,
        versus_c=advantage(middle, baseline, is_rate=row.is_rate) if usable and baseline else None,
        samples=figures,
        per_datagram={count: median(values) for count, values in cell.counts.items()},
    )
