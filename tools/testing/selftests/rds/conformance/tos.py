# SPDX-License-Identifier: GPL-2.0
"""Type of service: the ioctls, and a connection for each value."""

from errno import EFAULT, EINVAL, ENOTTY

from lib import abi, addresses, check, info, raw, sockets, traffic
from lib.case import case
from lib.lab import LOOPBACK
from lib.node import Node


@case(local=True)
def is_set_once_and_before_sending(node: Node) -> None:
    sock = node.bind()
    check.equal(sockets.get_tos(sock), 0)
    sockets.set_tos(sock, 0)
    sockets.set_tos(sock, 200)
    with check.fails(EINVAL, "set already"):
        sockets.set_tos(sock, 8)
    check.equal(sockets.get_tos(sock), 200)

    used = node.bind()
    traffic.ping(used, node.host)
    with check.fails(EINVAL, "after a send"):
        sockets.set_tos(used, 8)


@case(local=True)
def needs_the_rdma_transport(node: Node) -> None:
    for sock in (node.unbound(), node.bind(LOOPBACK)):
        with check.fails(ENOTTY):
            sockets.set_tos(sock, 8)
        check.equal(sockets.get_tos(sock), 0)
    selected = node.unbound()
    selected.setsockopt(abi.SOL_RDS, abi.SO_RDS_TRANSPORT, abi.TRANS_IB)
    sockets.set_tos(selected, 8)
    for request in (abi.SIOCRDSSETTOS, abi.SIOCRDSGETTOS):
        with check.fails(EFAULT, request):
            raw.call("ioctl", node.bind(), request, raw.BAD_POINTER)


@case()
def each_value_has_its_own_connection(node: Node) -> None:
    host = addresses.fresh()
    messages = {0: 3, 4: 5, 32: 7}
    for tos, count in messages.items():
        link = node.link(host)
        # The receiver's own value does not filter what it gets.
        if node.first:
            sockets.set_tos(link.sock, tos)
        traffic.one_way(node, link, [5000] * (count - 1), node.first)
    # C's accepting side delivers messages while it posts its receives, and only then says "up".
    check.wait_until(lambda: all(c.up for c in info.connections_between(*link.hosts)))
    found = info.connections_between(*link.hosts)
    carried = {c.tos: (c.next_tx if node.first else c.next_rx) - 1 for c in found}
    check.equal(carried, messages, "messages by type of service")
