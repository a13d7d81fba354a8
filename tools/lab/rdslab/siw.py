# SPDX-License-Identifier: GPL-2.0
"""Building the fixed siw.ko for a test kernel, as "make" does for a user."""

from pathlib import Path

from . import cache, process
from .console import LabError, step
from .kernel import Kernel
from .root import Mount

_RECIPE = ("Makefile", "tools/packaging/prepare-siw", "siw/*.patch")


def ensure(kernel: Kernel) -> Path:
    """The caller holds the kernel's lock. Checkouts with the same patches share the result."""
    files = [path for pattern in _RECIPE for path in sorted(cache.CHECKOUT.glob(pattern))]
    key = cache.key(kernel.entry.stamp() or "", *(path.read_text() for path in files))
    entry = cache.Entry(cache.directory("siw") / f"{kernel.build_dir.name}-{key}")
    entry.ensure(lambda: _build(kernel, entry))
    return entry.path / "siw.ko"


def _build(kernel: Kernel, entry: cache.Entry) -> None:
    doing = f"building the fixed siw.ko for the {kernel.flavour.name} kernel"
    with step(doing, "under a minute"), cache.scratch() as work:
        command = kernel.root.command(
            kernel.make("-C", "/src", "KDIR=/kernel", "OUTPUT=/out", "siw"),
            [*kernel.mounts(), Mount(cache.CHECKOUT, "/src"), Mount(work, "/out", writable=True)],
        )
        process.run_logged(command, entry.log)
        built = work / "siw/siw.ko"
        if not built.exists():
            raise LabError(f"there is no fixed siw.ko; see {entry.log}")
        entry.path.mkdir(exist_ok=True)
        built.replace(entry.path / "siw.ko")
