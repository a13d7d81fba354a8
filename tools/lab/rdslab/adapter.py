# SPDX-License-Identifier: GPL-2.0
"""The strict adapter: a lab module that makes rxe or siw act as an adapter's driver does."""

import shutil
from pathlib import Path

from . import lab_modules, process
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
    shutil.copy(lab_modules.own(kernel, "adapter"), modules)
    renames = [f"--redefine-sym={name}=lab_{name}" for name in _INTERCEPTED]
    for name in _PROVIDER_MODULES:
        command = kernel.root.command(
            ["llvm-objcopy", *renames, f"/out/{name}"], [Mount(modules, "/out", writable=True)]
        )
        process.run_logged(command, modules / "objcopy.log")
