# SPDX-License-Identifier: GPL-2.0
"""Install, use and remove rds_rust in a guest that boots Debian's kernel, and then upgrades it."""

import argparse
import os
import shutil
import subprocess
from pathlib import Path

from .. import cache, kernel, kernel_log, kvm, process, qemu, root, stock, tally
from ..console import EXIT_FAILED, say, step
from ..root import Mount, Root

_NOT_SOURCE = shutil.ignore_patterns(".*", "__pycache__", "target", "*.deb", "*.ko")
_STATE = "/run/state"
# For a guest that hangs. Emulated, DKMS alone takes several minutes.
_GUEST_SECONDS = 3600


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    tools, debian = root.ensure(), stock.ensure()
    with cache.scratch() as work:
        copy = work / "checkout"
        shutil.copytree(cache.CHECKOUT, copy, ignore=_NOT_SOURCE)
        cache.remove_tree(copy / "build")
        (copy / "build/cargo").mkdir(parents=True)
        _build(tools, debian, copy, work / "build.log")
        state = work / "state"
        state.mkdir()
        with step("installing in the guest", "about 15 min when emulated"):
            result = _boot(tools, debian, copy, state, upgraded=False)
        if (state / "changes.tar").exists():
            with step("booting the kernel that it upgraded to", "about 2 min when emulated"):
                result += _boot(tools, debian, copy, state, upgraded=True)
        else:
            say("the guest left no upgraded system to boot")
            result += tally.Tally(failed=1)
    print(result)
    return EXIT_FAILED if result.failed else 0


def _build(tools: Root, debian: Root, copy: Path, log: Path) -> None:
    """Outside the guest, where rebuilding the metadata would be very slow."""
    out = Mount(copy, "/out", writable=True)
    with step("building for Debian's kernel", "about 5 min at first"):
        metadata = Mount(stock.metadata_cache(debian), stock.METADATA, writable=True)
        kdir = f"/lib/modules/{stock.release(debian.path / 'boot')}/build"
        make = ["make", f"KDIR={kdir}", f"METADATA={stock.METADATA}", "modules", "deb"]
        with cache.Entry(metadata.source).locked():
            process.run_logged(debian.command(make, [out, metadata], cwd="/out"), log)
    with step("building rdsctl and the samples", "about 2 min"):
        cargo = Mount(cache.directory("cargo"), "/run/cargo", writable=True)
        script = "make deb-rdsctl && make -C samples rds_send rds_receive"
        command = tools.command(
            ["sh", "-c", script],
            [out, cargo, Mount(_cargo_output(), "/out/build/cargo", writable=True)],
            cwd="/out",
            env={"CARGO_HOME": cargo.target},
            network=True,
        )
        process.run_logged(command, log)


def _cargo_output() -> Path:
    return cache.directory(str(cache.checkout_output()), "packaged-rdsctl")


def _boot(tools: Root, debian: Root, copy: Path, state: Path, *, upgraded: bool) -> tally.Tally:
    mounts = [
        Mount(debian.path, qemu.GUEST_ROOT),
        Mount(cache.LAB, f"{qemu.GUEST_ROOT}/lab"),
        Mount(copy, f"{qemu.GUEST_ROOT}/out"),
        Mount(_cargo_output(), f"{qemu.GUEST_ROOT}/out/build/cargo"),
        Mount(stock.metadata_cache(debian), f"{qemu.GUEST_ROOT}{stock.METADATA}"),
        Mount(state, _STATE, writable=True),
    ]
    boot = _STATE if upgraded else f"{qemu.GUEST_ROOT}/boot"
    release = stock.release(state if upgraded else debian.path / "boot")
    cpus = min(len(os.sched_getaffinity(0)), 4)
    machine = qemu.stock(boot, release, _STATE, kvm.accelerator(kernel.ensure("fast")), cpus)
    command = tools.command(["timeout", str(_GUEST_SECONDS), *machine], mounts)
    lines = []
    with process.started(command, output=subprocess.PIPE) as guest:
        assert guest.stdout is not None
        for raw in guest.stdout:
            lines.append(raw.decode(errors="replace").rstrip())
            print(f"[1] {lines[-1]}", flush=True)
        result = tally.of_suite(lines, guest.wait())
    if report := next(filter(kernel_log.is_report, lines), None):
        say(f"the kernel logged: {report}")
        result += tally.Tally(failed=1)
    return result
