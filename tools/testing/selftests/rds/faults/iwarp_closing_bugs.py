# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, the two reports that closing a busy iWARP listener can bring.

Lockdep warns of siw's use of the callback lock, and kmemleak of the requests that iw_cm drops. The
fixed siw cures the first, and a patch of the lab the second. From the directory of run_all:

    ../../../lab/run --provider siw --kernel debug -- python3 -B -m faults.iwarp_closing_bugs
"""

import itertools
import os
import socket
import subprocess
import time

from faults.fabric import iwarp, rdma_cm
from lib import check, device, lab, module

QPERF_PORT = 19765
ROUNDS = 4


def receive_during_sends(host: str) -> None:
    """Then TCP calls siw from the sender's backlog, where bottom halves are on."""
    server = subprocess.Popen(["qperf"])
    check.wait_until(lambda: lab.run(f"ss -Hltn sport = :{QPERF_PORT}"))
    lab.run(f"qperf {host} --use_cm 1 --time 3 --msg_size 64K rc_bi_bw")
    server.kill()


def close_under_a_request(address: tuple[str, int], pause: float) -> socket.socket:
    """Returns the client's socket, since closing that would meet siw's other fault."""
    listener = rdma_cm.Id()
    listener.listen(*address)
    # On one CPU, the workers get to the request only during the pause.
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    client = socket.create_connection(address)
    iwarp.request(client, b"leaked")
    if pause:
        time.sleep(pause)
    listener.close()
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return client


def main() -> None:
    module.unload()
    if not lab.is_first():
        return
    host, ports = lab.setting("SELF"), itertools.count(5000)
    receive_during_sends(host)
    for _ in range(ROUNDS):
        clients = [close_under_a_request((host, next(ports)), step / 2000) for step in range(40)]
        for client in clients:
            client.close()
        print(f"closed {len(clients)} listeners")
        # The device's list holds the endpoints, and one stray pointer hides a whole list.
        device.remove()
        device.create()


if __name__ == "__main__":
    main()
