# SPDX-License-Identifier: GPL-2.0
"""Commands that work on this checkout with the root's toolchains."""

import os
from collections.abc import Sequence
from pathlib import Path

from . import cache, kernel, process
from .console import LabError
from .root import Mount
from .target import DEFAULT, Target


def run(argv: Sequence[str], flavour: str | None = None, target: Target = DEFAULT) -> int:
    """Run `argv` with the checkout at /src, its cached output at /out, and maybe a kernel."""
    mounts = [
        Mount(cache.CHECKOUT, "/src", writable=True),
        Mount(cache.checkout_output(), "/out", writable=True),
        Mount(cache.directory("cargo"), "/run/cargo", writable=True),
    ]
    env = {"CARGO_HOME": "/run/cargo", "CARGO_TARGET_DIR": "/out/cargo"}
    if "TERM" in os.environ:
        env["TERM"] = os.environ["TERM"]
    if flavour:
        mounts += kernel.ensure(flavour, target).mounts()
        env["KDIR"] = "/kernel"
    here = Path.cwd()
    inside = here.relative_to(cache.CHECKOUT) if here.is_relative_to(cache.CHECKOUT) else ""
    tools = kernel.tools_for(target)
    command = tools.command(argv, mounts, cwd=f"/src/{inside}", env=env, network=True)
    with process.started(command, interactive=True) as child:
        return child.wait()


def compile_workload(name: str, output: str, flags: str) -> None:
    """Build workloads/`name`.c as `output`, which is relative to the checkout's cached output."""
    files = [f"/src/tools/lab/workloads/{name}.c", "-o", f"/out/{output}"]
    if run(["cc", "-O2", "-Wall", "-Werror", *flags.split(), *files]) != 0:
        raise LabError(f"{name}.c did not build")
