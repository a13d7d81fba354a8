# SPDX-License-Identifier: GPL-2.0
"""The order in which samples are taken, and in which guests."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from multiprocessing.pool import ThreadPool

from ..console import LabError, say, step
from . import bed, gaps, neighbours, threads
from .cell import Cell, sample_memory, settle_memory
from .plan import INSTRUCTIONS, MEMORY, WALL, Subject

_MAX_PARALLEL_GUESTS = 4


class Schedule:
    """Fills cells. What fails is noted in `failures`, and the rest goes on."""

    def __init__(self, repeats: int) -> None:
        self.failures: list[str] = []
        self._repeats = repeats
        self._programs = bed.build_programs()

    def fill(self, cells: list[Cell]) -> None:
        def by_subject(clock: str) -> list[list[Cell]]:
            groups: dict[Subject, list[Cell]] = {}
            for cell in cells:
                if cell.row.clock == clock:
                    groups.setdefault(cell.subject, []).append(cell)
            return list(groups.values())

        # Neither instructions nor memory depend on what else the host is doing.
        jobs = [partial(self._count_instructions, group) for group in by_subject(INSTRUCTIONS)]
        jobs += [partial(self._weigh, group) for group in by_subject(MEMORY)]
        if jobs:
            parallel = min(len(os.sched_getaffinity(0)), _MAX_PARALLEL_GUESTS)
            with step("measuring instructions and memory", f"{len(jobs)} boots"):
                _in_parallel(jobs, parallel)
        if timed := [cell for cell in cells if cell.row.clock == WALL]:
            with step("measuring on the wall clock", "keep the host quiet"):
                self._time(timed)

    def beside_neighbours(self, subjects: list[Subject], seconds: float) -> list[neighbours.Echo]:
        """The subjects take turns beside each neighbour, in guests that nothing else has used."""
        times: dict[tuple[str, str], list[int]] = {}
        with (
            step("measuring an echo beside neighbours", "keep the host quiet"),
            self._noting("the neighbours"),
            ExitStack() as stack,
        ):
            beds = {
                subject.name: stack.enter_context(bed.booted(subject, self._programs, solo=False))
                for subject in subjects
            }
            for guests in beds.values():
                guests.ask(action="probe", name="serve_neighbours")
            for neighbour, _, name in product(neighbours.TITLES, range(self._repeats), beds):
                with self._noting(f"{name} beside {neighbour}"):
                    sample = neighbours.sample(beds[name], neighbour, seconds)
                    times.setdefault((neighbour, name), []).extend(sample)
        return [neighbours.summarise(*key, sample) for key, sample in times.items()]

    def with_threads(self, subjects: list[Subject], seconds: float) -> list[threads.Scaling]:
        """The subjects take turns under each load."""
        rates: dict[tuple[threads.Load, Subject], list[float]] = {}
        with (
            step("measuring several threads", "keep the host quiet"),
            self._noting("the threads"),
            ExitStack() as stack,
        ):
            booting = partial(bed.booted, built=self._programs, solo=False, cpus=threads.CPUS)
            beds = {subject: stack.enter_context(booting(subject)) for subject in subjects}
            for guests in beds.values():
                guests.ask(action="add_hosts")
            for _, load, subject in product(range(self._repeats), threads.LOADS, subjects):
                sample = threads.rate(beds[subject], subject, load, seconds)
                rates.setdefault((load, subject), []).append(sample)
            return [
                threads.summarise(beds[subject], subject, load, seconds, samples)
                for (load, subject), samples in rates.items()
            ]
        return []

    def under_faults(self, subjects: list[Subject]) -> list[gaps.Gaps]:
        rows = []
        with step("measuring the gaps that faults leave", "keep the host quiet"):
            for fault, subject in product(gaps.FAULTS, subjects):
                with self._noting(f"{subject.name} in {fault}"):
                    rows.append(gaps.measure(subject, fault, self._repeats, self._programs))
        return rows

    def _count_instructions(self, cells: list[Cell]) -> None:
        subject = cells[0].subject
        with self._noting(subject.name), bed.booted(subject, self._programs, solo=True) as guest:
            # This clock does not drift, so nothing is gained by taking turns.
            for cell in sorted(cells, key=lambda cell: cell.row.crowds):
                with self._noting(_name(cell)):
                    cell.sample(guest, self._repeats)
                    _show_progress(cell)
                    if cell.has_counts:
                        cell.trace_allocations(guest)

    def _weigh(self, cells: list[Cell]) -> None:
        subject = cells[0].subject
        with self._noting(subject.name), bed.booted(subject, self._programs, solo=False) as guests:
            settle_memory(cells[0].row, guests)
            for repeat in range(self._repeats):
                sample_memory(cells, guests, tos=1 + repeat)
                for cell in cells:
                    _show_progress(cell)

    def _time(self, cells: list[Cell]) -> None:
        """Every subject's guests stay up, and idle while it is another's turn."""
        beds: dict[object, bed.Bed] = {}
        with self._noting("the wall clock"), ExitStack() as stack:

            def sample(cell: Cell, samples: int) -> None:
                key = cell.subject.modules, cell.subject.provider, cell.row.cpus
                with self._noting(_name(cell)):
                    if key not in beds:
                        cpus = cell.row.cpus
                        booting = bed.booted(cell.subject, self._programs, solo=False, cpus=cpus)
                        beds[key] = stack.enter_context(booting)
                    cell.sample(beds[key], samples)
                    _show_progress(cell)

            for repeat in range(self._repeats):
                for cell in cells:
                    # A cell that has failed has fallen behind, and is not tried again.
                    if not cell.row.crowds and len(cell.figures) == repeat:
                        sample(cell, 1)
            for cell in cells:
                if cell.row.crowds:
                    sample(cell, self._repeats)

    @contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
        except LabError as error:
            self.failures.append(f"measuring {what} failed: {error}")
            say(self.failures[-1])


def _in_parallel(jobs: list[partial[None]], count: int) -> None:
    with ThreadPool(count) as pool:
        pool.map(lambda job: job(), jobs, chunksize=1)


def _name(cell: Cell) -> str:
    return f"{cell.subject.name} in {cell.row.name}"


def _show_progress(cell: Cell) -> None:
    figure = f"{cell.figures[-1]:12,.0f} {cell.row.unit}"
    sys.stderr.write(f"  {cell.row.name:18} {cell.subject.name:10} {figure}\n")
