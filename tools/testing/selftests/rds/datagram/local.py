# SPDX-License-Identifier: GPL-2.0
"""Traffic within one host: loopback, an address to itself, and between two of its addresses."""

from lib import addresses, check, device, info, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.lab import LOOPBACK
from lib.node import Link, Node


def exchange(node: Node, near: Link, far: Link) -> None:
    sizes = [0, 1, 4095, 4096, 4097, 16384, 64 * KIB, node.scaled(MIB, 100 * KIB)]
    for sender, receiver in ((near, far), (far, near)):
        traffic.send(sender, sizes)
        traffic.receive(receiver, sizes)


@case(local=True, debug=True)
def loopback(node: Node) -> None:
    exchange(node, *node.local_links(LOOPBACK))


@case(local=True)
def two_loopback_addresses(node: Node) -> None:
    exchange(node, *node.local_links(LOOPBACK, "127.0.0.2"))


@case(local=True, debug=True)
def own_address(node: Node) -> None:
    exchange(node, *node.local_links(node.host))


@case(local=True)
def socket_to_itself(node: Node) -> None:
    sock = node.bind()
    link = Link(sock, sock.getsockname())
    exchange(node, link, link)


@case(local=True, debug=True)
def two_own_addresses_use_queue_pairs(node: Node) -> None:
    near, far = node.local_links(addresses.fresh(), addresses.fresh())
    before = device.resources().get("qp", 0)
    exchange(node, near, far)
    check.that(device.resources().get("qp", 0) >= before + 2, "each end has a queue pair")
    for link in (near, far):
        check.equal([c.up for c in info.connections_between(*link.hosts)], [True])
