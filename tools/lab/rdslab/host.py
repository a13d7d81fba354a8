# SPDX-License-Identifier: GPL-2.0
"""What the lab needs from the machine that it runs on."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from . import process
from .console import LabError, step

_DEBIAN_KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


def check() -> None:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise LabError("the lab needs an x86-64 Linux host")
    if not all(map(shutil.which, ("unshare", "setpriv", "mount"))):
        install("util-linux", "mount")
    if os.geteuid() != 0 and subprocess.run(process.contained(["true"]), check=False).returncode:
        raise LabError("the lab needs user namespaces: allow them, or run it as root")


def ensure_bootstrap_tools() -> None:
    maps_ids = os.geteuid() == 0 or shutil.which("newuidmap")
    if not (shutil.which("mmdebstrap") and _DEBIAN_KEYRING.exists() and maps_ids):
        install("mmdebstrap", "debian-archive-keyring", "uidmap")


def accepts_expired_indexes() -> bool:
    """Whether this machine's apt is set to, as it is where the mirror is a snapshot."""
    query = ["apt-config", "shell", "check", "Acquire::Check-Valid-Until/b"]
    return "false" in subprocess.run(query, stdout=subprocess.PIPE, text=True, check=False).stdout


def install(*packages: str) -> None:
    advice = f"install these packages and try again: {' '.join(packages)}"
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        raise LabError(advice)
    with step(f"installing {', '.join(packages)} on this machine", "under a minute"):
        # One unreachable repository fails the update, and need not fail the installation.
        _apt_get("update")
        if not _apt_get("install", "--yes", "--no-install-recommends", *packages):
            raise LabError(advice)


def _apt_get(*arguments: str) -> bool:
    result = subprocess.run(
        ["apt-get", "-qq", "-o", "DPkg::Lock::Timeout=300", *arguments],
        env={**os.environ, "DEBIAN_FRONTEND": "noninteractive"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        check=False,
    )
    return result.returncode == 0
