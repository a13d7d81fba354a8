# SPDX-License-Identifier: GPL-2.0
"""Where the kernel's memory is, so that a soak can name what has grown."""

import glob
from collections import Counter

from lib import abi, lab, memory

PAGES = "other pages"
NAMED_FROM = 32 * abi.KIB


def take() -> Counter[str]:
    """The kernel's bytes, by slab cache and by caller of vmalloc, with stacks and all slabs."""
    lab.write("/proc/sys/vm/drop_caches", 3)
    # Otherwise a cache keeps the slabs that it has emptied.
    for path in glob.glob("/sys/kernel/slab/[!:]*/shrink"):
        lab.write(path, 1)
    found: Counter[str] = Counter()
    for name, in_use, _, size, *_ in map(str.split, lab.read("/proc/slabinfo").splitlines()[2:]):
        found[f"slab {name}"] = int(in_use) * int(size)
    info = memory.meminfo()
    found["free room in slabs"] = info["Slab"] * abi.KIB - found.total()
    found["per-CPU areas"] = info["Percpu"] * abi.KIB
    for row in map(str.split, lab.read("/proc/vmallocinfo").splitlines()):
        pages = sum(int(word[6:]) for word in row if word.startswith("pages="))
        if pages:
            found[f"vmalloc {row[2].partition('+')[0]}"] += pages * abi.OWN_PAGE
    left_out = (info["SReclaimable"] + info["KernelStack"]) * abi.KIB
    found[PAGES] = memory.kernel_bytes() + left_out - found.total()
    return found


def describe(growth: dict[str, int]) -> str:
    """Every byte of a difference between two censuses, in KiB."""
    named = {name: size for name, size in growth.items() if abs(size) >= NAMED_FROM}
    parts = [f"{name} {size // abi.KIB:+}" for name, size in Counter(named).most_common()]
    rest = sum(growth.values()) - sum(named.values())
    total = sum(growth.values()) // abi.KIB
    parts.append(f"all else {rest // abi.KIB:+}")
    return f"with the caches shrunk, {total:+} KiB: {', '.join(parts)}"
