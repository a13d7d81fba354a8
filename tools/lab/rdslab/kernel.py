# SPDX-License-Identifier: GPL-2.0
"""The two test kernels."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from . import cache, process, root, source
from .console import LabError, step
from .root import Mount, Root
from .source import Source


@dataclass(frozen=True)
class Flavour:
    name: str
    fragments: tuple[str, ...]
    make_flags: tuple[str, ...]
    build_time: str


FLAVOURS = {
    flavour.name: flavour
    for flavour in (
        Flavour("fast", ("fast.config",), (), "about 11 min on two cores"),
        Flavour("debug", ("fast.config", "debug.config"), ("LLVM=1",), "about 20 min on two cores"),
    )
}


@dataclass(frozen=True)
class Kernel:
    flavour: Flavour
    root: Root
    source: Source
    entry: cache.Entry

    @property
    def build_dir(self) -> Path:
        return self.entry.path

    @property
    def image(self) -> Path:
        return self.build_dir / "arch/x86/boot/bzImage"

    @property
    def release(self) -> str:
        return (self.build_dir / "include/config/kernel.release").read_text().strip()

    def mounts(self, *, writable: bool = False) -> list[Mount]:
        return [self.source.mount(), Mount(self.build_dir, "/kernel", writable)]

    def make(self, *arguments: str) -> list[str]:
        jobs = len(os.sched_getaffinity(0))
        return ["make", "--no-print-directory", f"-j{jobs}", *self.flavour.make_flags, *arguments]


def ensure(name: str) -> Kernel:
    """Build the named kernel if it is stale, and before it whatever it needs."""
    flavour = FLAVOURS[name]
    tools = root.ensure()
    tree = source.ensure(tools)
    wanted = [
        line
        for fragment in flavour.fragments
        for line in option_lines((cache.LAB / fragment).read_text())
    ]
    compilers = tools.versions("bindgen", "binutils", "clang", "gcc", "rustc")
    key = cache.key(*compilers, str(tree.path), *flavour.make_flags, *wanted)
    kernel = Kernel(flavour, tools, tree, cache.Entry(cache.directory("kernels") / f"{name}-{key}"))
    kernel.entry.ensure(lambda: _build(kernel, wanted), tree.revision)
    return kernel


def option_lines(config: str) -> list[str]:
    return re.findall(r"^(?:CONFIG_\w+=.*|# CONFIG_\w+ is not set)$", config, re.MULTILINE)


def lost_options(wanted: list[str], config: str) -> list[str]:
    """The settings that Kconfig dropped for want of a dependency, which it does silently."""
    actual = set(option_lines(config))
    return [line for line in wanted if not line.startswith("#") and line not in actual]


def _build(kernel: Kernel, wanted: list[str]) -> None:
    """An interrupted build resumes: make keeps what it finished."""
    name = kernel.flavour.name
    with step(f"configuring the {name} kernel", "under a minute"):
        kernel.build_dir.mkdir(exist_ok=True)
        (kernel.build_dir / "all.config").write_text("".join(f"{line}\n" for line in wanted))
        _make(kernel, "KCONFIG_ALLCONFIG=/kernel/all.config", "allnoconfig")
        if lost := lost_options(wanted, (kernel.build_dir / ".config").read_text()):
            raise LabError(f"the {name} kernel's configuration lost: {', '.join(lost)}")
    with step(f"building the {name} kernel", kernel.flavour.build_time):
        _make(kernel, "bzImage", "modules")


def _make(kernel: Kernel, *arguments: str) -> None:
    command = kernel.make("-C", "/linux", "O=/kernel", *arguments)
    process.run_logged(kernel.root.command(command, kernel.mounts(writable=True)), kernel.entry.log)
