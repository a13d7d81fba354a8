# SPDX-License-Identifier: GPL-2.0
"""The guest's half of the lab's test_costs.py. On its clock a nanosecond is an instruction.

It prints, as JSON, what each step costs alone and beside a neighbour's load.
"""

import json
import os
import resource
import socket
import time
from collections.abc import Callable
from errno import ENOBUFS

from lib import abi, check, congestion, sockets, traffic
from lib.lab import ABSENT
from lib.node import Link

SELF = os.environ["RDS_SELF"]
DEAD = ABSENT, 4000
QUEUED = 20_000
IDLE_SOCKETS = 1000


def bound() -> socket.socket:
    sock = sockets.unbound()
    sock.bind((SELF, 0))
    return sock


def cost(step: Callable[[], object]) -> int:
    """A step can wake the provider's worker, which would be counted too if it could preempt."""
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    start = time.monotonic_ns()
    step()
    spent = time.monotonic_ns() - start
    os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return spent


def with_a_message(step: Callable[[socket.socket], object]) -> int:
    """Its message shares the neighbour's connection."""
    with bound() as sock:
        sock.sendto(b"queued", DEAD)
        return cost(lambda: step(sock))


def measure(congest: Callable[[], None], port: socket.socket) -> dict[str, int]:
    def clear() -> int:
        congest()
        spent = cost(lambda: port.recv(1))
        while sockets.has_message(port):
            port.recv(1)
        return spent

    steps: dict[str, Callable[[], int]] = {
        "close": lambda: with_a_message(socket.socket.close),
        "close that does not linger": lambda: with_a_message(sockets.abort),
        "cancel": lambda: with_a_message(lambda sock: sockets.cancel(sock, DEAD)),
        "clearing a port": clear,
    }
    return {name: min(step() for _ in range(5)) for name, step in steps.items()}


def main() -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * IDLE_SOCKETS,) * 2)
    port, sender = bound(), bound()
    port.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, congestion.LIMIT)
    sockets.set_send_buffer(sender, abi.MIB * 8)

    def congest() -> None:
        congestion.fill(Link(sender, port.getsockname()))

    alone = measure(congest, port)
    for _ in range(QUEUED):
        sender.sendto(bytes(64), DEAD)
    congest()
    idle = [bound() for _ in range(IDLE_SOCKETS)]
    for sock in idle:
        check.equal(traffic.try_send(Link(sock, port.getsockname()), b""), ENOBUFS, "errno")
    while sockets.has_message(port):
        port.recv(1)
    check.wait_until(lambda: not traffic.try_send(Link(sender, port.getsockname()), b""))
    port.recv(1)
    print(json.dumps({"alone": alone, "beside": measure(congest, port)}))


if __name__ == "__main__":
    main()
