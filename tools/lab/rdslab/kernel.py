# SPDX-License-Identifier: GPL-2.0
"""The test kernels."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import arm64, cache, patches, process, root, source
from .console import LabError, step
from .root import Mount, Root
from .source import Source
from .target import DEFAULT, Target


@dataclass(frozen=True)
class Flavour:
    name: str
    fragments: tuple[str, ...]
    make_flags: tuple[str, ...]
    build_time: str
    # Debian's own build serves in place of the fragments, unless the user names a source tree.
    packaged: bool = False
    patched: bool = False


FLAVOURS = {
    flavour.name: flavour
    for flavour in (
        Flavour("fast", ("minimal.config",), (), "about 11 min on two cores", packaged=True),
        Flavour("minimal", ("minimal.config",), (), "about 11 min on two cores"),
        Flavour(
            "debug",
            ("minimal.config", "debug.config"),
            ("LLVM=1",),
            "about 17 min on two cores",
            patched=True,
        ),
    )
}

_DEBIAN = cache.LAB / "debian"
# As in minimal.config. The self-tests and the mitigations only slow an emulated guest.
_DEBIAN_PARAMETERS = ("preempt=full", "mitigations=off", "cryptomgr.notests")


@dataclass(frozen=True)
class Kernel:
    flavour: Flavour
    target: Target
    # The toolchains and QEMU.
    root: Root
    # What a guest boots from. It is `root`, unless the guest is foreign.
    guest_root: Root
    source: Source
    entry: cache.Entry

    @property
    def build_dir(self) -> Path:
        return self.entry.path

    @property
    def packaged(self) -> bool:
        return self.flavour.packaged and self.source.binary is not None

    @property
    def parameters(self) -> tuple[str, ...]:
        return _DEBIAN_PARAMETERS if self.packaged else ()

    @property
    def release(self) -> str:
        return (self.build_dir / "include/config/kernel.release").read_text().strip()

    def copy_boot_files(self, directory: Path) -> None:
        image = "vmlinuz" if self.packaged else "arch/x86/boot/bzImage"
        shutil.copy(self.build_dir / image, directory / "vmlinuz")
        if self.packaged:
            shutil.copy(self.build_dir / "initrd", directory)

    def mounts(self, *, writable: bool = False) -> list[Mount]:
        return [self.source.mount(), Mount(self.build_dir, "/kernel", writable)]

    def make(self, *arguments: str) -> list[str]:
        jobs = len(os.sched_getaffinity(0))
        return ["make", "--no-print-directory", f"-j{jobs}", *self.flavour.make_flags, *arguments]


def tools_for(target: Target) -> Root:
    return arm64.tools(target.suite) if target.foreign else root.ensure(target.suite)


def ensure(name: str, target: Target = DEFAULT) -> Kernel:
    """Build the named kernel if it is stale, and before it whatever it needs."""
    flavour = FLAVOURS[name]
    if target.foreign and not flavour.packaged:
        raise LabError(f"there is no {name} kernel for {target.arch}, only the fast one")
    tools = tools_for(target)
    tree = source.ensure(tools, target)
    guest_root = arm64.guest_root(target.suite) if target.foreign else tools
    inputs = [*tools.versions("bindgen", "binutils", "clang", "gcc", "rustc"), str(tree.path)]

    def described_by(*more: str) -> Kernel:
        directory = cache.directory("kernels") / f"{name}-{cache.key(*inputs, *more)}"
        return Kernel(flavour, target, tools, guest_root, tree, cache.Entry(directory))

    if flavour.packaged and (binary := tree.binary):
        recipe = [path.read_text() for path in sorted(_DEBIAN.iterdir())]
        kernel = described_by(target.arch, *recipe)
        kernel.entry.ensure(lambda: _prepare(kernel, binary))
        return kernel
    wanted = [
        line
        for fragment in flavour.fragments
        for line in option_lines((cache.LAB / fragment).read_text())
    ]
    revision = tree.revision
    if flavour.patched:
        # make notices an edited patch, but not a file that is no longer patched.
        inputs += patches.files()
        revision += cache.key(*patches.texts().values())
    kernel = described_by(*flavour.make_flags, *wanted)
    kernel.entry.ensure(lambda: _build(kernel, wanted), revision)
    return kernel


def option_lines(config: str) -> list[str]:
    return re.findall(r"^(?:CONFIG_\w+=.*|# CONFIG_\w+ is not set)$", config, re.MULTILINE)


def lost_options(wanted: list[str], config: str) -> list[str]:
    """The settings that Kconfig dropped for want of a dependency, which it does silently."""
    actual = set(option_lines(config))
    return [line for line in wanted if not line.startswith("#") and line not in actual]


def _prepare(kernel: Kernel, binary: Path) -> None:
    with step("preparing to build modules for Debian's kernel", "about 2 min"):
        kernel.build_dir.mkdir(exist_ok=True)
        mounts = [*kernel.mounts(writable=True), Mount(_DEBIAN, "/lab"), Mount(binary, "/src")]
        mounts.append(Mount(kernel.guest_root.path, "/out"))
        command = kernel.root.command(["/lab/prepare", "/src", *kernel.make()], mounts)
        process.run_logged(command, kernel.entry.log)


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
        patched = []
        if kernel.flavour.patched:
            patched = patches.apply(kernel.root, kernel.source.path, kernel.build_dir / "patched")
        # Nobody reads these warnings, and looking for them takes a tenth of the time.
        _make(kernel, "KCFLAGS=-w", "bzImage", "modules", mounts=patched)


def _make(kernel: Kernel, *arguments: str, mounts: Sequence[Mount] = ()) -> None:
    command = kernel.make("-C", "/linux", "O=/kernel", *arguments)
    mounts = [*kernel.mounts(writable=True), *mounts]
    process.run_logged(kernel.root.command(command, mounts), kernel.entry.log)
