# SPDX-License-Identifier: GPL-2.0
"""Whether anything is running, by counts of events where there are any."""

import os
import threading
import time
from collections.abc import Callable

from lib import check, lab

WINDOW_SECONDS = 0.3


def stands_still(reading: Callable[[], object]) -> bool:
    before = reading()
    time.sleep(WINDOW_SECONDS)
    return reading() == before


def switches_of_other_threads() -> dict[str, list[str]]:
    """A thread that has not been switched in or out has either slept or spun all along."""
    own = str(threading.get_native_id())
    found = {}
    for task in set(os.listdir("/proc/self/task")) - {own}:
        lines = lab.read(f"/proc/self/task/{task}/status").splitlines()
        found[task] = [line for line in lines if "ctxt_switches" in line or "State" in line]
    return found


def _ticks() -> tuple[int, int]:
    """All, and those spent idle."""
    ticks = [int(word) for word in lab.read("/proc/stat").partition("\n")[0].split()[1:]]
    return sum(ticks), ticks[3]


def wait_until_idle() -> None:
    """One thread that spins would take at least half the ticks of two CPUs."""

    def idle() -> bool:
        start = _ticks()
        time.sleep(WINDOW_SECONDS)
        total, unused = (now - then for now, then in zip(_ticks(), start, strict=True))
        return unused > 0.8 * total

    check.wait_until(idle)
