# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, that siw frees a listener when a client closes before it is accepted.

It corrupts the guest's kernel, so no suite runs it. From the directory of run_all:

    ../../../lab/run --provider siw --stock-siw --solo -- python3 -B -m faults.siw_listener_bug
"""

import os
import socket

from faults.fabric import rdma_cm
from lib import check, lab, module

PORT = 5000


def main() -> None:
    module.unload()
    address = lab.setting("SELF"), PORT
    listener = rdma_cm.Id()
    listener.listen(*address)
    # On one CPU, this keeps siw's worker from accepting before the close.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    socket.create_connection(address).close()
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    check.wait_until(lambda: not lab.run(f"ss -Hltn sport = :{PORT}"))
    print("siw has closed its listening socket")
    listener.close()


if __name__ == "__main__":
    main()
