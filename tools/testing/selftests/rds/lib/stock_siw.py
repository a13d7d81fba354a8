# SPDX-License-Identifier: GPL-2.0
"""Running a case on the kernel's own siw, in place of the fixed one that the lab's guests load."""

from lib import device, lab

_MODULE = "/lab/stock-siw.ko"


def in_use() -> bool:
    if lab.setting("PROVIDER") != "siw" or not device.present():
        return False
    return "rds_rust" not in lab.read(f"{device.SYSFS}/{device.name()}/node_desc")


def load() -> None:
    """The runner puts the fixed one back after the case.

    The peer must have no connection to this node at either moment. It would connect again while the
    device goes, which can end this siw's listener, or leave a timer that outlives it.
    """
    _replace(f"insmod {_MODULE}")


def unload() -> None:
    _replace("modprobe siw")


def _replace(command: str) -> None:
    device.remove()
    lab.run("rmmod siw")
    lab.run(command)
    device.add()
