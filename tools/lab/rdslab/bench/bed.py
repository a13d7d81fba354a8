# SPDX-License-Identifier: GPL-2.0
"""Guests that stay up and take orders. The other end is workloads/measure.py."""

import json
import queue
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .. import cache, programs, runner, toolchain
from ..console import LabError, say
from ..job import Job
from . import burst, profile, qperf
from .plan import KERNEL, Subject

Answer = dict[str, Any]

_WORKLOADS = cache.LAB / "workloads"
_ORDER_SECONDS = 900
_LIFETIME_SECONDS = 86_400
_C_PROGRAMS = (
    ("burst", "burst", "-pthread"),
    ("qperf_clock", "qperf_clock.so", f"-shared -fPIC -DSPEEDUP={qperf.SPEEDUP}"),
    ("sampler", "sampler.so", f"-shared -fPIC -DPERIOD={profile.PERIOD} -DDEPTH={profile.DEPTH}"),
)


def build_programs() -> Path:
    directory = cache.checkout_output() / "bench"
    shutil.copytree(programs.build(), directory, dirs_exist_ok=True)
    for name, output, flags in _C_PROGRAMS:
        toolchain.compile_workload(name, f"bench/{output}", flags)
    for script in ("qperf-client", "neighbours.py", "stream.py"):
        shutil.copy(_WORKLOADS / script, directory)
    return directory


class Bed:
    def __init__(self, job: Job) -> None:
        self.problems: list[str] = []
        self.share = job.share
        self._job = job
        self._orders = 0
        self._stuck = False
        # None follows the last answer.
        self._answers: queue.SimpleQueue[Answer | None] = queue.SimpleQueue()
        self._runner = threading.Thread(target=self._run, daemon=True)
        self._runner.start()

    def ask(self, **order: object) -> Answer:
        self._leave(order)
        return self.answer()

    def answer(self) -> Answer:
        try:
            answer = self._answers.get(timeout=_ORDER_SECONDS)
        except queue.Empty:
            self._stuck = True
            self.problems.append("the guests stopped answering")
            answer = None
        if answer is None:
            self._answers.put(None)
            raise LabError("; ".join(self.problems) or "the guests ended early")
        if "error" in answer:
            raise LabError(answer["error"])
        return answer

    def close(self) -> None:
        self._leave({})
        if not self._stuck:
            self._runner.join()

    def _leave(self, order: dict[str, object]) -> None:
        pending = self.share / "pending"
        pending.write_text(json.dumps(order))
        pending.replace(self.share / f"order.{self._orders}")
        self._orders += 1

    def _run(self) -> None:
        try:
            self.problems += runner.run(self._job, self._hear)
        except (LabError, OSError) as error:
            self.problems.append(str(error))
        finally:
            self._answers.put(None)

    def _hear(self, guest: int, line: str) -> None:
        if guest == 1 and line.startswith("{"):
            self._answers.put(json.loads(line))
        else:
            say(f"guest {guest}: {line}")


@contextmanager
def booted(
    subject: Subject, built: Path, *, solo: bool, cpus: int = 1, sampled: bool = False
) -> Iterator[Bed]:
    """Guests whose RDS connection is up. A fault in their kernels is raised at the end."""
    with cache.scratch() as share:
        shutil.copytree(_WORKLOADS, share, dirs_exist_ok=True)
        shutil.copytree(built, share / "programs")
        command = ("python3", "-B", "measure.py", "solo" if solo else "pair", *burst.HOSTS)
        bed = Bed(
            Job(
                command,
                share,
                subject.provider,
                subject.modules,
                KERNEL,
                cpus,
                timeout=_LIFETIME_SECONDS,
                solo=solo,
                adapters=subject.adapters,
                sampled=sampled,
            )
        )
        bed.answer()
        yield bed
        bed.close()
    if bed.problems:
        raise LabError("; ".join(bed.problems))
