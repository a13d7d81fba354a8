# SPDX-License-Identifier: GPL-2.0
"""The table of gaps that faults leave in a stream. The other end is workloads/gaps.py."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .. import cache, runner
from ..console import LabError, say
from ..job import Job
from .plan import KERNEL, RUST, C, Subject

ROW = "gaps"
SUBJECTS = (C, RUST)
# Each fault's title, and the milliseconds that rds_rust aims for.
FAULTS = {
    "port_down": ("A port is down for 2 s", 100),
    "device_removed": ("A device is gone for 2 s", 100),
    "silent": ("A path is silent for 2 s", 500),
    "to_tcp": ("Only TCP is left for 2 s", 1000),
    "blackout": ("One path, after a blackout", 500),
}
# Each takes two addresses of a /24.
_MAX_SAMPLES = 100
_SECONDS_PER_SAMPLE = 30


@dataclass(frozen=True)
class Gaps:
    fault: str
    subject: str
    milliseconds: list[float]
    # Whether the sample after those ended with a stream that did not go on, or a kernel fault.
    has_failed: bool


def measure(subject: Subject, fault: str, samples: int, programs: Path) -> Gaps:
    """Each fault has guests of its own, since the C module does not survive them all."""
    found: list[float | None] = []
    samples = min(samples, _MAX_SAMPLES)

    def hear(guest: int, line: str) -> None:
        try:
            found.append(json.loads(line))
        except ValueError:
            say(f"guest {guest}: {line}")

    with cache.scratch() as share:
        shutil.copytree(cache.LAB / "workloads", share, dirs_exist_ok=True)
        shutil.copy(programs / "rdsctl", share)
        command = ("python3", "-B", "gaps.py", fault, str(samples))
        job = Job(
            command,
            share,
            modules=subject.modules,
            kernel=KERNEL,
            timeout=_SECONDS_PER_SAMPLE * samples,
            links=2,
            page_pool=False,
        )
        problems = runner.run(job, hear)
    if None in found:
        problems.append("the stream did not go on")
    if problems and subject != C:
        raise LabError("; ".join(problems))
    for problem in problems:
        say(f"{subject.name} in {fault}: {problem}")
    return Gaps(fault, subject.name, [gap for gap in found if gap is not None], bool(problems))


def table(rows: list[Gaps]) -> str:
    baselines = {row.fault: row for row in rows if row.subject == C.name and row.milliseconds}
    lines = [f"{'Gap in a paced stream':27} {'Subject':9} Median ms Longest ms    vs C  Target"]
    for row in rows:
        (title, target), gaps = FAULTS[row.fault], row.milliseconds
        figures = f"{median(gaps):9,.0f} {max(gaps):10,.0f}" if gaps else f"{'-':>9} {'-':>10}"
        c = baselines.get(row.fault)
        ratio = f"{max(c.milliseconds) / max(*gaps, 1):.1f}x" if c and gaps else "-"
        if row.subject == C.name:
            note = f"failed in sample {len(gaps) + 1}" if row.has_failed else ""
        else:
            note = f"<= {target} {'met' if max(gaps) <= target else 'MISSED'}"
        lines.append(f"{title:27} {row.subject:9} {figures} {ratio:>7}  {note}".rstrip())
    return "\n".join(lines)
