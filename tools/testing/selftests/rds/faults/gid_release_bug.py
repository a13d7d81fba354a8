# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, that rdma_cm lets a device go before an id has released its GID.

It crashes the guest's kernel. From the directory of run_all:

    ../../../lab/run --provider siw -- python3 -B -m faults.gid_release_bug
"""

import multiprocessing
import os
import time
from collections.abc import Callable
from contextlib import closing, suppress

from faults.fabric import rdma_cm
from lib import check, device, lab, module

USERS = 6


def remove_past_starved(use_an_id: Callable[[], None]) -> None:
    """The task that frees the device's last id wakes the remover, and then gets no CPU."""

    def use() -> None:
        os.nice(19)
        while True:
            with suppress(OSError):
                use_an_id()

    def spin() -> None:
        while True:
            pass

    os.sched_setaffinity(0, {0})
    process = multiprocessing.get_context("fork").Process
    tasks = [process(target=work) for work in [use] * USERS + [spin]]
    for task in tasks:
        task.start()
        time.sleep(0.02)
    lab.run(f"chrt --fifo 1 rdma link delete {device.name()}")
    for task in reversed(tasks):
        check.that(task.is_alive(), "the task has run all along")
        task.kill()
        task.join()


def main() -> None:
    def listen() -> None:
        with closing(rdma_cm.Id()) as cm_id:
            cm_id.listen(lab.setting("SELF"), 0)

    module.unload()
    for _ in range(20 if lab.is_first() else 0):
        remove_past_starved(listen)
        device.create()


if __name__ == "__main__":
    main()
