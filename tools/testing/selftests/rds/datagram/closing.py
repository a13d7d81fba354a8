# SPDX-License-Identifier: GPL-2.0
"""Closing a socket while its messages are on their way."""

from lib import addresses, sockets, sysctl, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import with_rust
from lib.node import Node

# Each burst fits the C module's send ring, so C has posted all of it when sendmsg returns.
BURSTS = ((1, 64), (2, 4096), (17, 1000), (200, 64), (200, 4096))


def send_and_close(node: Node, host: str, sending: bool) -> None:
    for count, size in node.scaled(BURSTS, ((1, 64), (200, 300))):
        link = traffic.establish(node, node.link(host))
        messages = [traffic.payload(index, size) for index in range(count)]
        if sending:
            for message in messages:
                link.sock.sendto(message, link.peer)
            link.sock.close()
        else:
            for index, message in enumerate(messages):
                traffic.receive_one(link, message, f"message {index} of {count}")


@case()
def after_a_burst(node: Node) -> None:
    send_and_close(node, node.host, node.first)


@case(with_rust, debug=True)
def after_a_burst_through_the_smallest_window(node: Node) -> None:
    sysctl.size_rings(sysctl.SMALLEST_SEND_RING, sysctl.SMALLEST_WINDOW)
    send_and_close(node, addresses.fresh(), node.acts)


@case(debug=True)
def receiver_closes_under_a_flood(node: Node) -> None:
    for _ in range(node.scaled(5, 2)):
        link = node.link(sndbuf=64 * KIB)
        if node.first:
            with traffic.Flood(link, 20000):
                node.hear()
        else:
            traffic.receive_one(link, traffic.payload(0, 20000))
            link.sock.close()
            node.tell()
    traffic.establish(node, node.link())


@case(debug=True)
def sender_aborts_in_mid_message(node: Node) -> None:
    """What arrives is a prefix of whole messages, and the connection is none the worse."""
    other = traffic.establish(node, node.link())
    link = node.link()
    size, count = node.scaled((MIB, 4), (256 * KIB, 6))
    if node.first:
        for index in range(count):
            traffic.send_one(link, traffic.payload(index, size))
        sockets.abort(link.sock)
    traffic.round_trip(other, node.first)
    if not node.first:
        for index in range(count):
            if index == 0 or sockets.has_message(link.sock):
                traffic.receive_one(link, traffic.payload(index, size))
