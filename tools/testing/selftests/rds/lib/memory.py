# SPDX-License-Identifier: GPL-2.0
"""How much memory the kernel holds, and how many user pages are pinned."""

import time

from lib import abi, check, lab

# Some memory is freed only after a grace period or by a worker.
SECONDS_TO_SETTLE = 15


def _table(path: str) -> dict[str, int]:
    rows = (line.split() for line in lab.read(path).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows}


def meminfo() -> dict[str, int]:
    return _table("/proc/meminfo")


def kernel_bytes() -> int:
    """Slab, vmalloc and plain pages: all that is not free, a process's or a cache."""
    info = meminfo()
    others = ("MemFree", "Cached", "AnonPages", "PageTables", "KernelStack", "SReclaimable")
    # Pages on the per-CPU free lists are free, but MemFree leaves them out.
    zones = lab.read("/proc/zoneinfo").splitlines()
    per_cpu = sum(int(line.split()[1]) for line in zones if line.lstrip().startswith("count:"))
    taken = (info["MemTotal"] - sum(info[name] for name in others)) * abi.KIB
    return taken - per_cpu * abi.OWN_PAGE


def wait_until_below(limit: int) -> None:
    end = time.monotonic() + SECONDS_TO_SETTLE
    check.wait_until(lambda: kernel_bytes() < limit or time.monotonic() > end)
    excess = kernel_bytes() - limit
    check.that(time.monotonic() < end, f"memory came back; it is {excess} bytes over the limit")


def pinned_pages() -> int:
    # Folds the per-CPU deltas into the totals.
    lab.write("/proc/sys/vm/stat_refresh", 1)
    stats = _table("/proc/vmstat")
    return stats["nr_foll_pin_acquired"] - stats["nr_foll_pin_released"]
