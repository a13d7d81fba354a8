# SPDX-License-Identifier: GPL-2.0
"""The modules that guests load beside rds_rust. The caller holds the kernel's lock.

Checkouts with the same source share each of them.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from . import cache, patches, process
from .console import LabError, step
from .kernel import Kernel
from .root import Mount

_RXE = "drivers/infiniband/sw/rxe"
_SIW_RECIPE = ("Makefile", "tools/packaging/prepare-siw", "siw/*.patch")


def own(kernel: Kernel, directory: str) -> Path:
    """The module whose source is this directory of the lab's."""
    source = cache.LAB / directory
    texts = (path.read_text() for path in sorted(source.iterdir()))
    product = f"lab_{directory}.ko"
    return _ensure(kernel, product, texts, _kbuild("/src"), lambda _: [Mount(source, "/src")])


def fixed_rxe(kernel: Kernel) -> Path:
    def patched(work: Path) -> list[Mount]:
        return patches.apply(kernel.root, kernel.source.path, work / "patched", within=_RXE)

    texts = patches.texts(_RXE).values()
    return _ensure(kernel, "rdma_rxe.ko", texts, _kbuild(f"/linux/{_RXE}"), patched)


def fixed_siw(kernel: Kernel) -> Path:
    """As "make" builds it for a user."""
    files = [path for pattern in _SIW_RECIPE for path in sorted(cache.CHECKOUT.glob(pattern))]
    texts = (path.read_text() for path in files)
    make = ("-C", "/src", "KDIR=/kernel", "OUTPUT=/out", "siw")
    return _ensure(kernel, "siw/siw.ko", texts, make, lambda _: [Mount(cache.CHECKOUT, "/src")])


def _kbuild(source: str) -> tuple[str, ...]:
    return "-C", "/kernel", f"M={source}", "MO=/out", "modules"


def _ensure(
    kernel: Kernel,
    product: str,
    inputs: Iterable[str],
    make: Sequence[str],
    mounts: Callable[[Path], list[Mount]],
) -> Path:
    """`make` leaves `product` in /out. `mounts` supplies the source, given a scratch directory."""
    key = cache.key(kernel.entry.stamp() or "", product, *inputs)
    entry = cache.Entry(cache.directory("modules") / f"{kernel.build_dir.name}-{key}")
    module = entry.path / Path(product).name

    def build() -> None:
        doing = f"building {module.name} for the {kernel.flavour.name} kernel"
        with step(doing, "under a minute"), cache.scratch() as work:
            command = kernel.root.command(
                kernel.make(*make),
                [*kernel.mounts(), *mounts(work), Mount(work, "/out", writable=True)],
            )
            process.run_logged(command, entry.log)
            if not (work / product).exists():
                raise LabError(f"there is no {module.name}; see {entry.log}")
            entry.path.mkdir(exist_ok=True)
            (work / product).replace(module)

    entry.ensure(build)
    return module
