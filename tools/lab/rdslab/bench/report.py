# SPDX-License-Identifier: GPL-2.0
"""The benchmark's tables and JSON."""

from dataclasses import asdict

from .cell import COUNTS
from .gaps import Gaps
from .neighbours import Echo
from .results import Result
from .targets import Verdict
from .threads import Scaling

_LEGEND = """\
Above 1x is better than the C module on the same transport. Spread is (max - min) / median.
insn is the instructions of both ends and of the provider.
The last six columns are for each datagram received, at both ends together: send work
requests, doorbells, completions, acknowledgement frames, RDS's calls to an allocator, and
calls of ib_alloc_mr and ib_dereg_mr."""
_COUNT_HEADINGS = ("WRs", "Bells", "CQEs", "ACKs", "Allocs", "MRs")


def table(results: list[Result]) -> str:
    counts = "".join(f"{heading:>8}" for heading in _COUNT_HEADINGS)
    lines = [f"{'Work':27} {'Clock':6} {'Subject':9} {'Median':>11} {'':5} Spread   vs C{counts}"]
    previous_row = None
    for result in results:
        work, clock = (result.work, result.clock) if result.row != previous_row else ("", "")
        previous_row = result.row
        counts = "".join(f"{_show(result.per_datagram.get(name), '{:.3f}'):>8}" for name in COUNTS)
        lines.append(
            f"{work:27} {clock:6} {result.subject:9} {result.median:11,.0f} {result.unit:5} "
            f"{_show(result.spread, '{:.1%}'):>6} {_show(result.versus_c, '{:.2f}x'):>6}"
            f"{counts if result.per_datagram else ''}"
        )
    return "\n".join([*lines, "", _LEGEND])


def verdict_table(verdicts: list[Verdict]) -> str:
    lines = [f"{'Row':18} {'Target':26} {'Measured':>9}  Goal"]
    for verdict in verdicts:
        lines.append(
            f"{verdict.row:18} {verdict.what:26} {verdict.value:9.3f}  {verdict.goal:8} "
            f"{'met' if verdict.met else 'MISSED'}"
        )
    met = sum(verdict.met for verdict in verdicts)
    return "\n".join([*lines, "", f"{met} of {len(verdicts)} targets met"])


def as_json(
    setup: dict[str, object],
    results: list[Result],
    verdicts: list[Verdict],
    echoes: list[Echo],
    scalings: list[Scaling],
    gaps: list[Gaps],
    failures: list[str],
) -> dict[str, object]:
    return {
        "setup": setup,
        "results": [asdict(result) for result in results],
        "targets": [asdict(verdict) for verdict in verdicts],
        "neighbours": [asdict(echo) for echo in echoes],
        "threads": [asdict(scaling) for scaling in scalings],
        "gaps": [asdict(row) for row in gaps],
        "failures": failures,
    }


def _show(value: float | None, form: str) -> str:
    return "-" if value is None else form.format(value)
