# SPDX-License-Identifier: GPL-2.0
"""Run the test suites, and end with one total."""

import argparse
import os
import subprocess
import sys
import time

from .. import cache, host, process, tally
from ..console import EXIT_FAILED, duration, say
from . import arguments

_CARGO_TEST = ["cargo", "test", "--locked", "--no-fail-fast", "--manifest-path"]
_SUITES = {
    **{
        crate: ["tools/lab/shell", "--", *_CARGO_TEST, f"tools/{crate}/Cargo.toml"]
        for crate in ("sim", "rds", "rdsctl")
    },
    "lab": [sys.executable, "tools/lab/tests"],
    "selftests": ["tools/testing/selftests/rds/run_all"],
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_selection(parser, "--only", list(_SUITES), "suites")
    options = parser.parse_args()
    host.check()
    os.chdir(cache.CHECKOUT)
    os.environ["PYTHONUNBUFFERED"] = "1"
    summaries = []
    total = tally.Tally()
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


def _run(command: list[str]) -> tally.Tally:
    lines = []
    with process.started(process.contained(command), output=subprocess.PIPE) as suite:
        assert suite.stdout is not None
        for raw in suite.stdout:
            lines.append(raw.decode(errors="replace").rstrip())
            print(lines[-1], flush=True)
        return tally.of_suite(lines, suite.wait())
