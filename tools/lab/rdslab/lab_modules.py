# SPDX-License-Identifier: GPL-2.0
"""The kernel modules that only the lab needs. The caller holds the kernel's lock."""

from collections.abc import Callable, Iterable
from pathlib import Path

from . import cache, patches, process
from .console import step
from .kernel import Kernel
from .root import Mount

_RXE = "drivers/infiniband/sw/rxe"


def own(kernel: Kernel, directory: str) -> Path:
    """The module whose source is this directory of the lab's."""
    source = cache.LAB / directory
    texts = (path.read_text() for path in sorted(source.iterdir()))
    return _ensure(kernel, f"lab_{directory}.ko", texts, "/src", lambda _: [Mount(source, "/src")])


def fixed_rxe(kernel: Kernel) -> Path:
    def patched(work: Path) -> list[Mount]:
        return patches.apply(kernel.root, kernel.source.path, work / "patched", within=_RXE)

    return _ensure(kernel, "rdma_rxe.ko", patches.texts(_RXE).values(), f"/linux/{_RXE}", patched)


def _ensure(
    kernel: Kernel,
    name: str,
    inputs: Iterable[str],
    source: str,
    mounts: Callable[[Path], list[Mount]],
) -> Path:
    """`mounts` supplies the directory `source`, and is given a scratch directory for that."""
    key = cache.key(kernel.entry.stamp() or "", name, *inputs)
    entry = cache.Entry(cache.directory("modules") / f"{kernel.build_dir.name}-{key}")

    def build() -> None:
        doing = f"building {name} for the {kernel.flavour.name} kernel"
        with step(doing, "under a minute"), cache.scratch() as work:
            command = kernel.root.command(
                kernel.make("-C", "/kernel", f"M={source}", "MO=/out", "modules"),
                [*kernel.mounts(), *mounts(work), Mount(work, "/out", writable=True)],
            )
            process.run_logged(command, entry.log)
            entry.path.mkdir(exist_ok=True)
            (work / name).replace(entry.path / name)

    entry.ensure(build)
    return entry.path / name
