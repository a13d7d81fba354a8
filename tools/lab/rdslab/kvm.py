# SPDX-License-Identifier: GPL-2.0
"""Choosing KVM or emulation. /dev/kvm can exist and yet be unable to run a guest."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path

from . import cache, process, qemu
from .console import LabError, say
from .kernel import Kernel

# Emulation is well inside this, so a KVM that is not is of no use either.
_PROBE_SECONDS = {"fast": 15, "minimal": 10, "debug": 30}
_INIT_SUCCEEDED = b"Attempted to kill init! exitcode=0x00000000"


def accelerator(kernel: Kernel) -> str:
    """Either "kvm" or "tcg"."""
    choice = os.environ.get("RDS_LAB_ACCEL") or "auto"
    if choice not in ("auto", "kvm", "tcg"):
        raise LabError(f"RDS_LAB_ACCEL is '{choice}'; it takes auto, kvm or tcg")
    if kernel.target.foreign:
        return "tcg"
    if choice != "auto":
        return choice
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return "tcg"
    verdict = cache.Entry(cache.directory() / "accelerator")

    def probe() -> None:
        say(f"trying to boot with KVM (at most {_PROBE_SECONDS[kernel.flavour.name]} s)")
        works = boots(kernel, "kvm", verdict.log)
        say("KVM works" if works else "KVM cannot boot a guest here, so guests are emulated")
        verdict.path.write_text("kvm" if works else "tcg")

    # The verdict holds until the host reboots.
    verdict.ensure(probe, Path("/proc/sys/kernel/random/boot_id").read_text())
    return verdict.path.read_text()


def boots(kernel: Kernel, candidate: str, log: Path) -> bool:
    """Whether a guest gets as far as running a program."""
    with cache.scratch() as stage, log.open("wb") as output:
        (stage / "lib/modules").mkdir(parents=True)
        kernel.copy_boot_files(stage)
        machine = qemu.Machine(kernel, stage, stage, candidate)
        command = machine.command(["quiet", "init=/usr/bin/true"], ["-serial", "stdio"])
        with process.started(command, output=output) as guest, suppress(subprocess.TimeoutExpired):
            guest.wait(_PROBE_SECONDS[kernel.flavour.name])
    return _INIT_SUCCEEDED in log.read_bytes()
