# SPDX-License-Identifier: GPL-2.0
"""Measure rds_rust beside the C module, raw verbs and TCP, in one interleaved run."""

import argparse
import json
import os
import re
from dataclasses import replace
from pathlib import Path

from .. import kernel, kvm, module
from ..bench import chart, gaps, neighbours, plan, report, results, targets, threads
from ..bench.cell import Cell
from ..bench.schedule import Schedule
from ..console import EXIT_FAILED, say
from . import arguments

# Each sample of memory takes a TOS of its own.
_MAX_REPEATS = 255


def main() -> int:
    options, cells, (echoing, threaded, faulted) = _parse()
    measured = kernel.ensure(plan.KERNEL)
    subjects = [*echoing, *threaded, *faulted, *(cell.subject for cell in cells)]
    if any("rust" in subject.modules for subject in subjects):
        # A module that does not build should stop the run before it starts.
        with module.built(measured):
            pass
    schedule = Schedule(options.repeats)
    schedule.fill(cells)
    seconds = neighbours.SECONDS * options.stretch
    echoes = schedule.beside_neighbours(echoing, seconds) if echoing else []
    seconds = threads.SECONDS * options.stretch
    scalings = schedule.with_threads(threaded, seconds) if threaded else []
    outages = schedule.under_faults(faulted) if faulted else []

    summary = results.summarise(cells)
    verdicts = targets.judge(summary)
    tables = [neighbours.table(echoes)] if echoes else []
    tables += [threads.table(scalings)] if scalings else []
    tables += [gaps.table(outages)] if outages else []
    if cells:
        tables = [report.table(summary), *tables, report.verdict_table(verdicts)]
    print(*tables, sep="\n\n", flush=True)
    setup: dict[str, object] = {
        "kernel": measured.release,
        "host_cpu": _host_cpu(),
        "host_cores": len(os.sched_getaffinity(0)),
        "wall_accelerator": kvm.accelerator(measured),
        "socket_buffer_bytes": plan.SOCKET_BUFFER_BYTES,
        "idle_seconds": plan.IDLE_SECONDS,
        "seconds": {cell.row.name: cell.row.seconds for cell in cells},
    }
    document = report.as_json(
        setup, summary, verdicts, echoes, scalings, outages, schedule.failures
    )
    options.json.write_text(json.dumps(document, indent=2) + "\n")
    options.chart.write_text(chart.draw(summary))
    say(f"wrote {options.json} and {options.chart}")
    for failure in schedule.failures:
        say(failure)
    return EXIT_FAILED if schedule.failures else 0


def _parse() -> tuple[argparse.Namespace, list[Cell], list[list[plan.Subject]]]:
    """Also returns the subjects of the tables of neighbours, of threads and of gaps."""
    rows = plan.ROWS.values()
    names = dict.fromkeys([*(row.clock for row in rows), *(row.work for row in rows), *plan.ROWS])
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_selection(
        parser,
        "--rows",
        [*names, neighbours.ROW, threads.ROW, gaps.ROW],
        "clocks, loads or single rows",
    )
    arguments.add_selection(parser, "--subjects", list(plan.SUBJECTS), "subjects")
    add = parser.add_argument
    shown = "(default: %(default)s)"
    add(
        "--repeats",
        type=arguments.count,
        default=plan.REPEATS,
        metavar="N",
        help=f"samples {shown}",
    )
    add(
        "--stretch",
        type=arguments.seconds,
        default=1,
        metavar="X",
        help="scale the samples' length",
    )
    add("--json", type=Path, default="bench.json", metavar="FILE", help=f"every sample {shown}")
    add("--chart", type=Path, default="bench.svg", metavar="FILE", help=f"the chart {shown}")
    options = parser.parse_args()
    for path in (options.json, options.chart):
        if not path.parent.is_dir() or path.is_dir():
            parser.error(f"cannot write {path}")
    if options.repeats > _MAX_REPEATS:
        parser.error(f"at most {_MAX_REPEATS} repeats")
    cells = [
        Cell(replace(row, seconds=row.seconds * options.stretch), subject)
        for row in rows
        if {row.clock, row.work, row.name} & set(options.rows)
        for subject in row.subjects
        if subject.name in options.subjects
    ]
    tables = [
        [
            subject
            for subject in subjects
            if row in options.rows and subject.name in options.subjects
        ]
        for row, subjects in (
            (neighbours.ROW, neighbours.SUBJECTS),
            (threads.ROW, threads.SUBJECTS),
            (gaps.ROW, gaps.SUBJECTS),
        )
    ]
    if not (cells or any(tables)):
        parser.error("none of these subjects is in any of these rows")
    return options, cells, tables


def _host_cpu() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else "unknown"
