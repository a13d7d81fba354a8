# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, that rxe frees received packets with interrupts off.

Lockdep warns of it if the network driver takes its buffers from a page pool, as virtio-net does
with mergeable buffers. No suite runs this. From the directory of run_all:

    RDS_LAB_PAGE_POOL=1 ../../../lab/run --kernel debug -- python3 -B -m faults.rxe_page_pool_bug
"""

import os
import time
from contextlib import closing

from faults.fabric import roce
from lib import check, lab, module, sysctl
from lib.control import Switchboard

PORT = 5000


def main() -> None:
    module.unload()
    own, peer = lab.setting("SELF"), lab.setting("PEER")
    channel = Switchboard(lab.is_first(), own, peer).open()
    if lab.is_first():
        with closing(roce.Listener(own, PORT)) as listener:
            channel.send(None)
            endpoint = listener.accept(b"")
        # On one CPU, this keeps rxe's worker from the packets until the queue pair is in error.
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        channel.send(None)
        end = time.monotonic() + 0.5
        while time.monotonic() < end:
            pass
        endpoint.fail()
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
        channel.send(None)
        return
    channel.receive()
    sender = roce.connect(own, peer, PORT, b"")
    if not sender:
        raise check.Failure("the request was rejected")
    channel.receive()
    sender.post_send(bytes(sysctl.NATIVE_FRAME))
    channel.receive()


if __name__ == "__main__":
    main()
