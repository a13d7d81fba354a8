# SPDX-License-Identifier: GPL-2.0
"""Building rds_rust.ko from this checkout."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import cache, process
from .console import LabError, step
from .kernel import Kernel
from .root import Mount


@contextmanager
def built(kernel: Kernel, *, clippy: bool = False) -> Iterator[Path]:
    """Yield an up-to-date rds_rust.ko, which no other run rebuilds until the block ends."""
    if not (cache.CHECKOUT / "Kbuild").is_file():
        raise LabError(f"{cache.CHECKOUT} has no Kbuild to build rds_rust.ko from")
    name = f"{'clippy' if clippy else 'module'}-{kernel.build_dir.name}"
    entry = cache.Entry(cache.checkout_output() / name)
    with kernel.entry.locked(shared=True), entry.locked():
        if entry.stamp() is None:
            # A make that was killed may have left half a file that looks up to date.
            cache.remove_tree(entry.path)
            entry.path.mkdir()
        _make(kernel, entry, ["CLIPPY=1", "KRUSTFLAGS=-Dwarnings"] if clippy else [])
        yield entry.path / "rds_rust.ko"


def _make(kernel: Kernel, output: cache.Entry, flags: list[str]) -> None:
    command = kernel.root.command(
        kernel.make("-C", "/kernel", "M=/src", "MO=/out", *flags, "modules"),
        [
            *kernel.mounts(),
            Mount(cache.CHECKOUT, "/src"),
            Mount(output.path, "/out", writable=True),
        ],
    )
    output.clear_stamp()
    with process.started(command, output=subprocess.PIPE) as make, ExitStack() as announcement:
        assert make.stdout is not None
        for number, line in enumerate(make.stdout):
            # make prints nothing when nothing is stale, and then neither do we.
            if number == 0:
                doing = f"building rds_rust.ko for the {kernel.flavour.name} kernel"
                announcement.enter_context(step(doing, "under a minute"))
            sys.stderr.buffer.write(line)
            sys.stderr.flush()
        status = make.wait()
        # A compiler error leaves the directory sound, so it is stamped too.
        output.set_stamp("")
        if status != 0:
            raise LabError("rds_rust.ko did not build")
