# SPDX-License-Identifier: GPL-2.0
"""Run the test suites, and end with one total."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import AbstractContextManager, nullcontext

from .. import cache, process, root, tally
from ..console import EXIT_FAILED, duration, say
from . import arguments

_CARGO_TEST = ["tools/lab/shell", "--", "cargo", "test", "--locked", "--no-fail-fast"]
_SUITES = {
    "sim": [*_CARGO_TEST, "--manifest-path", "tools/sim/Cargo.toml"],
    "rds": [*_CARGO_TEST, "--manifest-path", "tools/rds/Cargo.toml"],
    # The guests run a release build, whose dependencies this shares.
    "rdsctl": [*_CARGO_TEST, "--release", "--manifest-path", "tools/rdsctl/Cargo.toml"],
    "lab": [sys.executable, "tools/lab/tests"],
    "selftests": ["tools/testing/selftests/rds/run_all"],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_selection(parser, "--only", list(_SUITES), "suites")
    options = parser.parse_args()
    # Now, since a suite's user namespace has too few ids to install it.
    root.ensure()
    os.chdir(cache.CHECKOUT)
    os.environ["PYTHONUNBUFFERED"] = "1"
    summaries = []
    total = tally.Tally()
    with _debug_kernel_meanwhile() if "selftests" in options.only else nullcontext():
        for name in options.only:
            say(f"running the {name} suite")
            begun = time.monotonic()
            result = _run(_SUITES[name])
            summaries.append(f"{name} suite, {duration(time.monotonic() - begun)}: {result}")
            total += result
    for summary in summaries:
        say(summary)
    print(total)
    return EXIT_FAILED if total.failed else 0


def _debug_kernel_meanwhile() -> AbstractContextManager[object]:
    """Build it on the time that earlier tests leave idle. Its first user reports a failure."""
    build = ["chrt", "--idle", "0", "tools/lab/build", "--kernel", "debug", "--no-module"]
    return process.started(process.contained(build), output=subprocess.DEVNULL)


def _run(command: list[str]) -> tally.Tally:
    lines = []
    with process.started(process.contained(command), output=subprocess.PIPE) as suite:
        assert suite.stdout is not None
        for raw in suite.stdout:
            lines.append(raw.decode(errors="replace").rstrip())
            print(lines[-1], flush=True)
        return tally.of_suite(lines, suite.wait())
