# SPDX-License-Identifier: GPL-2.0
"""Each allocation fails in turn. What an error path leaks, the scan at the end of the run finds."""

import itertools
import socket
from collections.abc import Callable
from errno import EAGAIN, ENOMEM

from conformance.pins import balanced
from faults import injection
from faults.refusals import until_accepted
from lib import abi, check, info, module, rdma
from lib.case import case
from lib.config import native
from lib.node import Node


def fail_each_allocation(action: Callable[[], None]) -> int:
    """Repeats the action until it ends before the failure is due. Returns how many it met."""
    action()
    for nth in itertools.count(1):
        with injection.failing_nth_allocation(nth) as budget:
            action()
            if not budget.is_spent():
                break
    return nth - 1


def register(sock: socket.socket, buffer: rdma.Buffer) -> None:
    rdma.free_mr(sock, until_accepted((ENOMEM, EAGAIN), rdma.get_mr, sock, buffer.span()))


@case(native, injection.available, local=True, debug=True)
@balanced
def in_a_registration(node: Node) -> None:
    sock, buffer = node.bind(), rdma.Buffer(16 * abi.PAGE)
    failures = fail_each_allocation(lambda: register(sock, buffer))
    check.that(failures >= 10, f"{failures} allocations failed")


@case(native, injection.available, local=True, debug=True, seconds=90)
@balanced
def in_making_a_link(node: Node) -> None:
    """A registration waits for a link that has both of its ends in this guest."""
    sock, buffer, counters = node.bind(), rdma.Buffer(abi.PAGE), info.Counters()
    request = module.reset_request(node.host, node.host)

    def reconnect() -> None:
        until_accepted((ENOMEM,), sock.setsockopt, abi.SOL_RDS, abi.RDS_CONN_RESET, request)
        register(sock, buffer)

    failures = fail_each_allocation(reconnect)
    check.that(failures >= 50, f"{failures} allocations failed")
    check.that(counters["ib_connect_native"] >= failures, "a link was made after each")
