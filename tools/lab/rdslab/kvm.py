# SPDX-License-Identifier: GPL-2.0
"""Choosing KVM or emulation. /dev/kvm can exist and yet be unable to run a guest."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from . import cache, process, qemu
from .console import LabError, say
from .kernel import Kernel

# Emulation is well inside this, so a KVM that is not is of no use either.
_PROBE_SECONDS = {"fast": 10, "debug": 30}
_INIT_SUCCEEDED = b"Attempted to kill init! exitcode=0x00000000"


def accelerator(kernel: Kernel, stage: Path) -> Sequence[str]:
    choice = os.environ.get("RDS_LAB_ACCEL") or "auto"
    if choice not in ("auto", "kvm", "tcg"):
        raise LabError(f"RDS_LAB_ACCEL is '{choice}'; it takes auto, kvm or tcg")
    use_kvm = choice == "kvm" or (choice == "auto" and _works(kernel, stage))
    return qemu.KVM if use_kvm else qemu.TCG


def _works(kernel: Kernel, stage: Path) -> bool:
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        return False
    verdict = cache.Entry(cache.directory() / "kvm")

    def probe() -> None:
        works = _boots(qemu.Machine(kernel, stage, stage, qemu.KVM), verdict.log)
        say("KVM works" if works else f"KVM cannot boot a guest ({verdict.log}): emulating")
        verdict.path.write_text("yes" if works else "no")

    # The verdict holds until the host reboots.
    verdict.ensure(probe, Path("/proc/sys/kernel/random/boot_id").read_text())
    return verdict.path.read_text() == "yes"


def _boots(machine: qemu.Machine, log: Path) -> bool:
    command = machine.command(["quiet", "init=/usr/bin/true"], ["-serial", "stdio"])
    with log.open("wb") as output, process.started(command, output=output) as guest:
        try:
            guest.wait(_PROBE_SECONDS[machine.kernel.flavour.name])
        except subprocess.TimeoutExpired:
            return False
    return _INIT_SUCCEEDED in log.read_bytes()
