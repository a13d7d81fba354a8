# SPDX-License-Identifier: GPL-2.0
"""Show the sample programs and qperf between two guests, and a stream that outlives its link."""

import argparse
import shutil
from pathlib import Path

from .. import cache, programs, runner, toolchain
from ..console import EXIT_FAILED, LabError, say, step
from ..job import PROVIDERS, Job
from . import arguments


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", choices=PROVIDERS, help="only this one")
    arguments.add_modules(parser)
    options = parser.parse_args()
    if options.provider == "siw" and "c" in options.modules:
        parser.error("the C module does not run on siw")
    providers = ["rxe", "tcp"] if "c" in options.modules else PROVIDERS
    providers = [options.provider] if options.provider else providers

    if toolchain.run(["make", "--silent", "-C", "/src/samples", "O=/out/samples"]) != 0:
        raise LabError("the samples did not build")
    toolchain.compile_workload("qperf_listen", "samples/qperf_listen.so", "-shared -fPIC")
    for provider in providers:
        with step(f"demo over {provider}", "about 15 s once built"):
            _run("./demo", cache.checkout_output() / "samples", provider, options.modules, links=1)
    if "c" not in options.modules:
        built = programs.build()
        with step(f"cutting a link under a stream over {providers[0]}", "about 20 s"):
            _run("./demo-failover", built, providers[0], options.modules, links=2)
    return 0


def _run(script: str, built: Path, provider: str, modules: tuple[str, ...], links: int) -> None:
    with cache.scratch() as share:
        for directory in (built, cache.LAB / "workloads"):
            shutil.copytree(directory, share, dirs_exist_ok=True)
        problems = runner.run(Job((script,), share, provider, modules, timeout=90, links=links))
    for problem in problems:
        say(problem)
    if problems:
        raise SystemExit(EXIT_FAILED)
