# SPDX-License-Identifier: GPL-2.0
"""Run the test suites, and end with one total."""

import argparse
import os
import subprocess
import sys
import time
from contextlib import AbstractContextManager, nullcontext
from multiprocessing.pool import ThreadPool

from .. import arm64, cache, process, root, tally, target
from ..console import EXIT_FAILED, duration, say
from . import arguments

Suites = dict[str, list[str]]

_CARGO_TEST = ["tools/lab/shell", "--", "cargo", "test", "--locked", "--no-fail-fast"]
_SELFTESTS = "tools/testing/selftests/rds"
_QUICK: Suites = {
    "kselftest": [f"{_SELFTESTS}/run_installed"],
    "lab": [sys.executable, "tools/lab/tests"],
    "sim": [*_CARGO_TEST, "--manifest-path", "tools/sim/Cargo.toml"],
    "rds": [*_CARGO_TEST, "--all-features", "--manifest-path", "tools/rds/Cargo.toml"],
    # The guests run a release build, whose dependencies this shares.
    "rdsctl": [*_CARGO_TEST, "--release", "--manifest-path", "tools/rdsctl/Cargo.toml"],
    "selftests": [f"{_SELFTESTS}/run_all", "--quick"],
}
_FULL: Suites = {
    "install": ["tools/lab/test-install"],
    **_QUICK,
    "kselftest": [f"{_SELFTESTS}/run_installed", "--full"],
    "lab": [*_QUICK["lab"], "--full"],
    "selftests": [f"{_SELFTESTS}/run_all"],
    "ports": [f"{_SELFTESTS}/run_all", "--ports"],
    "soak": [f"{_SELFTESTS}/run_soak", "--faults", "50"],
    "path-soak": [f"{_SELFTESTS}/run_soak", "--paths", "--faults", "50"],
    "mutations": ["tools/lab/shell", "--", "tools/sim/mutate"],
}
# The other suites keep about one core busy each. These boot two configurations themselves.
_RUN_ALONE = ("selftests", "ports")


def main() -> int:
    return _main(_QUICK, __doc__)


def main_full() -> int:
    return _main(_FULL, "Run every test in every configuration, and end with one total.")


def _main(suites: Suites, description: str | None) -> int:
    parser = argparse.ArgumentParser(description=description)
    arguments.add_selection(parser, "--only", list(suites), "suites")
    chosen = parser.parse_args().only
    begun = time.monotonic()
    # Now, since a suite's user namespace has too few ids to install it.
    root.ensure()
    if "ports" in suites and {"lab", "ports"} & set(chosen):
        root.ensure(target.UNSTABLE)
        arm64.guest_root(target.STABLE)
    os.chdir(cache.CHECKOUT)
    os.environ["PYTHONUNBUFFERED"] = "1"
    paired = [(name, suites[name]) for name in chosen if name not in _RUN_ALONE]
    with _debug_kernel_meanwhile() if "selftests" in chosen else nullcontext():
        with ThreadPool(2) as pool:
            results = pool.starmap(_run, paired, chunksize=1)
        results += [_run(name, suites[name]) for name in _RUN_ALONE if name in chosen]
    for summary, _ in results:
        say(summary)
    say(f"all suites, {duration(time.monotonic() - begun)}")
    total = sum((result for _, result in results), tally.Tally())
    print(total)
    return EXIT_FAILED if total.failed else 0


def _debug_kernel_meanwhile() -> AbstractContextManager[object]:
    """Build it on the time that earlier tests leave idle. Its first user reports a failure."""
    build = ["chrt", "--idle", "0", "tools/lab/build", "--kernel", "debug", "--no-module"]
    return process.started(process.contained(build), output=subprocess.DEVNULL)


def _run(name: str, command: list[str]) -> tuple[str, tally.Tally]:
    """Returns a line that sums the suite up, and its tally."""
    say(f"running the {name} suite")
    begun = time.monotonic()
    prefix = "" if name in _RUN_ALONE else f"{name}: "
    lines = []
    with process.started(process.contained(command), output=subprocess.PIPE) as suite:
        assert suite.stdout is not None
        for raw in suite.stdout:
            lines.append(raw.decode(errors="replace").rstrip())
            # One write for each line, since another suite prints too.
            print(f"{prefix}{lines[-1]}\n", end="", flush=True)
        result = tally.of_suite(lines, suite.wait())
    return f"{name} suite, {duration(time.monotonic() - begun)}: {result}", result
