# SPDX-License-Identifier: GPL-2.0
"""Split a row of the benchmark by function: RDS's, the provider's and the rest of the kernel's."""

import argparse
import re
import subprocess
from dataclasses import replace
from functools import partial

from .. import kernel, qemu
from ..bench import bed, plan, profile
from ..bench.cell import Cell, datagrams
from ..console import step
from ..root import Root
from . import arguments

# The start and the finish of a run are left out, so it needs some length.
_STRETCH = 3


def main() -> int:
    rows = [name for name, row in plan.ROWS.items() if row.clock != plan.MEMORY and row.cpus == 1]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="+", metavar="ROW", help=f"one of {', '.join(rows)}")
    modules = [plan.C.name, plan.RUST.name]
    arguments.add_selection(parser, "--subjects", list(plan.SUBJECTS), "subjects", modules)
    parser.add_argument(
        "--top", type=arguments.count, default=15, metavar="N", help="functions for each owner"
    )
    options = parser.parse_args()
    cells = []
    for given in options.rows:
        name = given if given in rows else f"{plan.INSTRUCTIONS}-{given}"
        if name not in rows:
            parser.error(f"'{given}' is not one of {', '.join(rows)}")
        row = replace(plan.ROWS[name], seconds=plan.ROWS[name].seconds * _STRETCH)
        chosen = [subject for subject in row.subjects if subject.name in options.subjects]
        if not chosen:
            parser.error(f"none of these subjects is in {name}")
        cells += [Cell(row, subject) for subject in chosen]

    demangle = partial(_demangle, kernel.ensure(plan.KERNEL).root)
    programs = bed.build_programs()
    for subject, clock in dict.fromkeys((cell.subject, cell.row.clock) for cell in cells):
        solo = clock == plan.INSTRUCTIONS
        with (
            step(f"profiling {subject.name}", "about a minute"),
            bed.booted(subject, programs, solo=solo, sampled=True) as guests,
        ):
            guests.ask(action="probe", name="share_symbols")
            for cell in cells:
                if (cell.subject, cell.row.clock) == (subject, clock):
                    for heading, shares in _profile(cell, guests):
                        print(f"{heading}\n\n{profile.table(shares, options.top, demangle)}\n")
    return 0


def _profile(cell: Cell, guests: bed.Bed) -> list[tuple[str, dict[tuple[str, str], float]]]:
    (answer,) = cell.sample(guests, sampled=True)
    is_cost = cell.row.clock == plan.INSTRUCTIONS and cell.row.measure != "p99"
    profiles = []
    for guest in range(1, len(answer["counters"]) + 1):
        path = guests.share / qemu.samples_of(guest)
        records = path.read_bytes()
        path.write_bytes(b"")
        symbols = profile.Symbols((guests.share / f"symbols.{guest}").read_text())
        heading = f"{cell.row.name}, {cell.subject.name}: instructions for each message"
        if is_cost:
            total = cell.figures[-1]
        else:
            total = profile.executed(records) / datagrams(answer)
            heading += f", in guest {guest}"
        profiles.append((heading, profile.split(records, symbols, total)))
    return profiles


def _demangle(root: Root, names: list[str]) -> list[str]:
    if not names:
        return []
    command = root.command(["llvm-cxxfilt", *names], [])
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    # A path's last module says enough.
    return re.sub(r"\b(?:[a-z_0-9]+::)+(?=\w+::|[A-Z])", "", output.stdout.decode()).splitlines()
