# SPDX-License-Identifier: GPL-2.0
"""The strict adapter: a lab module that makes rxe or siw act as an adapter's driver does."""

import shutil
from pathlib import Path

from . import cache, process
from .console import step
from .kernel import Kernel
from .root import Mount

# Each profile of adapter/profiles.c, and the provider that carries its traffic.
PROVIDER_OF = {
    "mlx4": "rxe",
    "mlx5": "rxe",
    "bnxt_re": "rxe",
    "irdma": "rxe",
    "hns": "rxe",
    "cxgb4": "siw",
    "hfi1": "rxe",
}
# Every mapping goes through a bounce buffer, of which there are 256 MiB.
KERNEL_PARAMETERS = ("swiotlb=131072,force",)

_SOURCE = cache.LAB / "adapter"
_PROVIDER_MODULES = ("rdma_rxe.ko", "siw.ko")
# What the providers call to register a device, to find their own, and to number a region.
_INTERCEPTED = (
    "ib_register_device",
    "ib_device_get_by_netdev",
    "ib_unregister_driver",
    "__xa_alloc_cyclic",
)


def install(kernel: Kernel, modules: Path) -> None:
    """Add the module to a run's `modules`, and link the providers there against it.

    The caller holds the kernel's lock.
    """
    sources = [path.read_text() for path in sorted(_SOURCE.iterdir())]
    key = cache.key(kernel.entry.stamp() or "", *sources)
    entry = cache.Entry(cache.directory("adapter") / f"{kernel.build_dir.name}-{key}")
    entry.ensure(lambda: _build(kernel, entry))
    shutil.copy(entry.path / "lab_adapter.ko", modules)
    renames = [f"--redefine-sym={name}=lab_{name}" for name in _INTERCEPTED]
    for name in _PROVIDER_MODULES:
        command = kernel.root.command(
            ["llvm-objcopy", *renames, f"/out/{name}"], [Mount(modules, "/out", writable=True)]
        )
        process.run_logged(command, entry.log)


def _build(kernel: Kernel, entry: cache.Entry) -> None:
    doing = f"building the strict adapter for the {kernel.flavour.name} kernel"
    with step(doing, "under a minute"), cache.scratch() as work:
        command = kernel.root.command(
            kernel.make("-C", "/kernel", "M=/src", "MO=/out", "modules"),
            [*kernel.mounts(), Mount(_SOURCE, "/src"), Mount(work, "/out", writable=True)],
        )
        process.run_logged(command, entry.log)
        entry.path.mkdir(exist_ok=True)
        (work / "lab_adapter.ko").replace(entry.path / "lab_adapter.ko")
