# SPDX-License-Identifier: GPL-2.0
"""Show the sample programs and qperf exchanging datagrams between two guests."""

import argparse
import shutil

from .. import cache, runner, toolchain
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

    if toolchain.run(["make", "--silent", "-C", "/src/samples", "O=/out/samples"]) != 0:
        raise LabError("the samples did not build")
    toolchain.compile_workload("qperf_listen", "samples/qperf_listen.so", "-shared -fPIC")
    for provider in [options.provider] if options.provider else providers:
        with step(f"demo over {provider}", "about 15 s once built"), cache.scratch() as share:
            shutil.copytree(cache.checkout_output() / "samples", share, dirs_exist_ok=True)
            shutil.copytree(cache.LAB / "workloads", share, dirs_exist_ok=True)
            problems = runner.run(Job(("./demo",), share, provider, options.modules, timeout=90))
            for problem in problems:
                say(problem)
            if problems:
                raise SystemExit(EXIT_FAILED)
    return 0
