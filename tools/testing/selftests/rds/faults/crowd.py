# SPDX-License-Identifier: GPL-2.0
"""Hundreds of connections between two guests, one for each type of service and address."""

import socket
from collections.abc import Sequence

from lib import check, info, sockets
from lib.node import Node

TYPES_OF_SERVICE = 256


def gather(node: Node, hosts: Sequence[str], each: int = TYPES_OF_SERVICE) -> list[socket.socket]:
    """Connect to all `hosts` at once. The sockets are in the order of their type of service."""
    socks = [node.bind() for _ in range(each)]
    for tos, sock in enumerate(socks):
        sockets.set_tos(sock, tos)
    ping(socks, hosts)
    return socks


def ping(socks: Sequence[socket.socket], hosts: Sequence[str]) -> None:
    for sock in socks:
        for host in hosts:
            sock.sendto(b"", (host, 0))
    for sock in socks:
        check.equal({sock.recvfrom(1)[1][0] for _ in hosts}, set(hosts), "hosts that answered")


def size() -> int:
    return sum(connection.up for connection in info.connections())
