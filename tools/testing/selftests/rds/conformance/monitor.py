# SPDX-License-Identifier: GPL-2.0
"""RDS_CONG_MONITOR, and what poll reports without it."""

import select
import struct

from conformance import differences
from lib import abi, addresses, check, cmsg, congestion, sockets, traffic
from lib.background import Background
from lib.case import case
from lib.config import native
from lib.node import Link, Node


def monitored_link(node: Node) -> Link:
    # The C module takes the map from each TOS's connection for an update, so it must have only one.
    host = node.host if native(node.config) else addresses.fresh()
    link = node.link(host, rcvbuf=congestion.LIMIT)
    link.sock.setsockopt(abi.SOL_RDS, abi.RDS_CONG_MONITOR, 1)
    return link


def expect_update(link: Link, received: cmsg.Received) -> None:
    check.equal((received.message, received.source), (b"", None), "data and source")
    mask = struct.pack("Q", 1 << link.peer[1] % 64)
    check.equal(received.control, [(abi.SOL_RDS, abi.CMSG_CONG_UPDATE, mask)])


@case(debug=True)
def wakes_poll_and_receive_once(node: Node) -> None:
    link = monitored_link(node)

    def poll_then_receive() -> cmsg.Received:
        check.equal(sockets.wait_for(link.sock, select.POLLIN), select.POLLIN)
        return cmsg.receive(link.sock)

    for wait in (poll_then_receive, lambda: cmsg.receive(link.sock)) * node.scaled(5, 1):
        if node.first:
            probes = congestion.fill(link)
            waiter = Background(wait)
            waiter.wait_until_asleep()
            node.tell(probes)
            expect_update(link, waiter.result())
            check.equal(sockets.ready(link.sock, select.POLLIN), 0, "readiness afterwards")
        else:
            congestion.drain(link, node.hear())
        node.sync()


@case()
def update_overtakes_data(node: Node) -> None:
    link = monitored_link(node)
    other = node.link(link.sock.getsockname()[0])
    if node.first:
        node.tell(congestion.fill(link))
    else:
        traffic.send_one(link, b"older")
        congestion.drain(link, node.hear())
    node.sync()
    for _ in range(2):
        traffic.establish(node, other)
    if node.first:
        expect_update(link, cmsg.receive(link.sock))
        traffic.receive_one(link, b"older")


@case()
def only_a_refused_monitor_is_told(node: Node) -> None:
    link = monitored_link(node)
    if not node.first:
        congestion.drain(link, node.hear())
        return
    host = link.sock.getsockname()[0]
    unrefused, unmonitored = node.bind(host), node.bind(host)
    unrefused.setsockopt(abi.SOL_RDS, abi.RDS_CONG_MONITOR, 1)
    probes = congestion.fill(link)
    historical = select.POLLIN | select.POLLRDNORM | select.POLLWRBAND
    sockets.ready(unmonitored, historical)
    node.tell(probes)
    expect_update(link, cmsg.receive(link.sock))
    check.equal(sockets.ready(unrefused, historical), 0, "readiness of a monitor never refused")
    woken = historical if differences.UPDATE_WAKES_EVERY_SOCKET.here else 0
    check.equal(sockets.ready(unmonitored, historical), woken, "readiness without the monitor")
    check.that(not sockets.has_message(unmonitored), "there is nothing to read")
    check.equal(sockets.ready(unmonitored, historical), 0, "readiness the second time")
