# SPDX-License-Identifier: GPL-2.0
"""The files of one run. They are copies, so that no rebuild changes them under a guest."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path, PurePosixPath

from . import adapter, cache, lab_modules, module
from .console import LabError
from .job import Job
from .kernel import Kernel
from .root import Mount

# A share that is mounted at, under or above one of these would hide the guest's own files.
_SYSTEM_PATHS = (
    *("/bin", "/dev", "/etc", "/lab", "/lib", "/lib32", "/lib64", "/linux"),
    *("/proc", "/run", "/sbin", "/sys", "/usr", "/var/run"),
)


def populate(stage: Path, job: Job, kernel: Kernel, end_marker: str) -> None:
    """Fill the directory that the guests of this kernel see as /lab."""
    name = kernel.flavour.name
    choice = name, kernel.target
    guests = {guest: loads for guest, loads in job.guests.items() if job.kernel_of(guest) == choice}
    shutil.copytree(cache.LAB / "guest", stage, dirs_exist_ok=True)
    _copy_kernel(stage, kernel, job, with_rust="rust" in guests.values())
    _write(stage / "command", f"exec {shlex.join(job.command)}\n")
    for guest, implementation in guests.items():
        exported = {
            **job.link_settings(guest),
            "RDS_PROVIDER": job.provider,
            "RDS_ADAPTER": job.adapters[guest - 1] if job.adapters else "",
            "RDS_MODULE": job.module_name(implementation),
            "RDS_KERNEL": name,
            "RDS_KERNEL_SRC": "/linux",
        }
        private = {
            "solo": "true" if job.solo else "false",
            "workdir": share_mount_point(job.share),
            "end_marker": end_marker,
        }
        lines = [f"export {key}={shlex.quote(value)}\n" for key, value in exported.items()]
        lines += [f"{key}={shlex.quote(value)}\n" for key, value in private.items()]
        _write(stage / f"settings.{guest}", "".join(lines))


def share_mount_point(share: Path) -> str:
    """The share keeps its host path where it can, so that absolute paths work in both places."""
    path = PurePosixPath(share)
    hides_system = str(path) == "/tmp" or any(
        path.is_relative_to(system) or PurePosixPath(system).is_relative_to(path)
        for system in _SYSTEM_PATHS
    )
    return "/share" if hides_system else str(path)


def _copy_kernel(stage: Path, kernel: Kernel, job: Job, *, with_rust: bool) -> None:
    build = kernel.build_dir
    with kernel.entry.locked(shared=True):
        release = kernel.release
        modules = stage / "lib/modules" / release
        modules.mkdir(parents=True)
        kernel.copy_boot_files(stage)
        for index in ("modules.builtin", "modules.builtin.modinfo", "modules.order"):
            shutil.copy(build / index, modules)
        for name in (build / "modules.order").read_text().split():
            shutil.copy((build / name).with_suffix(".ko"), modules)
        # Where modprobe does not look, for a test that wants it for a while.
        shutil.copy(modules / "siw.ko", stage / "stock-siw.ko")
        if not job.stock_siw:
            shutil.copy(lab_modules.fixed_siw(kernel), modules)
        # Both faults need a CPU that stops while another goes on; see test-workarounds.rst.
        if job.cpus > 1 and not kernel.target.foreign:
            shutil.copy(lab_modules.own(kernel, "stale_code"), stage)
        if job.cpus > 1 and not kernel.flavour.patched:
            shutil.copy(lab_modules.fixed_rxe(kernel), modules)
        if job.adapters:
            adapter.install(kernel, modules)
        if with_rust:
            with module.built(kernel) as rds_rust:
                shutil.copy(rds_rust, modules)
    depmod = kernel.root.command(
        ["depmod", "--basedir", "/lab", release], [Mount(stage, "/lab", writable=True)]
    )
    if subprocess.run(depmod, stdin=subprocess.DEVNULL, check=False).returncode != 0:
        raise LabError("could not run depmod in the root")


def _write(path: Path, text: str) -> None:
    path.write_bytes(os.fsencode(text))
