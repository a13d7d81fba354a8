# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, that QEMU runs stale code when one CPU patches what another is running.

Each repair that it counts would have been "Oops: int3" without the lab's module. They are more
frequent on a busy host. From the directory of run_all:

    ../../../lab/run --modules c,c --cpus 2 -- python3 -B -m faults.stale_code_bug
"""

import multiprocessing
import os
import time

from lib import lab

SECONDS = 90
STATIC_KEY = "/proc/sys/kernel/sched_schedstats"
REPAIRS = "/sys/module/lab_stale_code/parameters/repairs"


def take_turns(source: int, sink: int) -> None:
    os.sched_setaffinity(0, {1})
    while True:
        os.write(sink, b"x")
        os.read(source, 1)


def main() -> None:
    there, back = os.pipe(), os.pipe()
    fork = multiprocessing.get_context("fork")
    for ends in ((there[0], back[1]), (back[0], there[1])):
        fork.Process(target=take_turns, args=ends, daemon=True).start()
    os.sched_setaffinity(0, {0})
    end = time.monotonic() + SECONDS
    while time.monotonic() < end:
        lab.write(STATIC_KEY, 1)
        lab.write(STATIC_KEY, 0)
    print(f"repairs: {lab.read(REPAIRS).strip()}")


if __name__ == "__main__":
    main()
