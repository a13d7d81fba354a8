# SPDX-License-Identifier: GPL-2.0
"""The kernel source: Debian's, with its packaged kernel, or a tree that the user names."""

import os
from dataclasses import dataclass
from pathlib import Path

from . import cache, process
from .console import LabError, step
from .root import Mount, Root
from .target import DEFAULT, STABLE, Target

# The default of the stable suite. That of unstable is whichever series it has at the time.
SERIES = "7.3"


@dataclass(frozen=True)
class Source:
    path: Path
    # Differs after an edit to the tree. Debian's is never edited: its path holds its version.
    revision: str = ""
    # The unpacked packages of the kernel that Debian built from this source.
    binary: Path | None = None

    def mount(self) -> Mount:
        return Mount(self.path, "/linux")


def ensure(root: Root, target: Target = DEFAULT) -> Source:
    if named := os.environ.get("RDS_LAB_KERNEL_SRC"):
        if target.linux or target.foreign:
            raise LabError(
                "--linux and --arch choose among Debian's kernels: unset RDS_LAB_KERNEL_SRC"
            )
        return _user_tree(Path(named).resolve())
    # A symbolic link to the point release that was current when it was fetched.
    series = cache.Entry(cache.directory("sources") / f"debian-{_name_of(target)}")
    series.ensure(lambda: _fetch(root, target, series))
    tree = series.path.parent / series.path.readlink()
    return Source(tree, binary=_binary_of(tree, target))


def _series_of(target: Target) -> str:
    return target.linux or (SERIES if target.suite == STABLE else "")


def _name_of(target: Target) -> str:
    suite = "" if target.suite == STABLE else target.suite
    return "-".join(
        filter(None, (suite, _series_of(target), target.arch if target.foreign else ""))
    )


def _binary_of(tree: Path, target: Target) -> Path:
    return tree.with_name(f"{tree.name}-binary" + (f"-{target.arch}" if target.foreign else ""))


def _fetch(root: Root, target: Target, series: cache.Entry) -> None:
    doing = f"fetching Debian's Linux {_name_of(target)}"
    with step(doing, "about 1 min"), cache.scratch() as work:
        command = root.command(
            ["/lab/fetch-source", target.suite, _series_of(target), target.arch],
            [Mount(cache.LAB, "/lab"), Mount(work, "/out", writable=True)],
            cwd="/out",
            network=True,
        )
        process.run_logged(command, series.log)
        tree = series.path.with_name(f"linux-{(work / 'version').read_text().strip()}")
        for fetched, kept in ((work / "linux", tree), (work / "binary", _binary_of(tree, target))):
            if not kept.exists():
                fetched.rename(kept)
        series.path.unlink(missing_ok=True)
        series.path.symlink_to(tree.name)


def _user_tree(path: Path) -> Source:
    if not (path / "rust/kernel/lib.rs").is_file():
        raise LabError(f"RDS_LAB_KERNEL_SRC: {path} is not a Linux source tree with Rust support")
    if (path / ".config").exists():
        raise LabError(f"RDS_LAB_KERNEL_SRC: {path} has been built in; it needs 'make mrproper'")
    return Source(path, _fingerprint(path))


def _fingerprint(tree: Path) -> str:
    """Much quicker than asking the kernel's make whether anything changed."""
    files = []
    for parent, directories, names in os.walk(tree):
        if ".git" in directories:
            directories.remove(".git")
        for name in names:
            status = os.lstat(f"{parent}/{name}")
            files.append(f"{parent}/{name} {status.st_size} {status.st_mtime_ns}")
    return cache.key(*sorted(files))
