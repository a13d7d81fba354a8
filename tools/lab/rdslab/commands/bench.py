# SPDX-License-Identifier: GPL-2.0
"""Measure rds_rust beside the C module with qperf, in one interleaved run."""

import argparse
import json
import os
import re
from pathlib import Path

from .. import kernel, kvm
from ..bench import plan, report, schedule
from ..console import say
from . import arguments


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_selection(parser, "--rows", list(plan.ROWS), "rows", plan.DEFAULT_ROWS)
    arguments.add_selection(parser, "--subjects", list(plan.SUBJECTS), "baseline, then others")
    add = parser.add_argument
    add("--repeats", type=arguments.count, metavar="N", help="samples (default: 5 wall, 3 insn)")
    add("--seconds", type=arguments.count, metavar="S", help="of each (default: 5 wall, 1 insn)")
    add("--json", type=Path, default="bench.json", metavar="FILE", help="default: %(default)s")
    options = parser.parse_args()
    if not options.json.parent.is_dir() or options.json.is_dir():
        parser.error(f"cannot write {options.json}")

    fast = kernel.ensure("fast")
    rows = [plan.ROWS[name] for name in options.rows]
    subjects = [plan.SUBJECTS[name] for name in options.subjects]
    samples = schedule.collect(rows, subjects, options.repeats, options.seconds)
    results = report.summarise(samples, subjects)
    print(report.table(results))

    setup: dict[str, object] = {
        "kernel": fast.release,
        "host_cpu": _host_cpu(),
        "host_cores": len(os.sched_getaffinity(0)),
        "wall_accelerator": kvm.accelerator(fast),
        "socket_buffer_bytes": plan.SOCKET_BUFFER_BYTES,
        "seconds": {row.clock.name: options.seconds or row.clock.seconds for row in rows},
    }
    options.json.write_text(json.dumps(report.as_json(results, setup), indent=2) + "\n")
    say(f"wrote {options.json}")
    return 0


def _host_cpu() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else "unknown"
