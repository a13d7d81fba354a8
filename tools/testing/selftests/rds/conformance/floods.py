# SPDX-License-Identifier: GPL-2.0
"""An unprivileged user cannot make the kernel hold memory without bound."""

import select
from errno import EAGAIN

from conformance import differences
from lib import check, lab, memory, sockets, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node

LIMIT = 4 * KIB
# Thousands of times the sockets' limits: a flood that gets this far is not being held back.
TOO_MUCH = 32 * MIB
BATCH = 500


def flood(link: Link, message: bytes, peer_acknowledges: bool) -> int:
    """Send until refused or the kernel has taken too much. Returns the errno, or 0."""
    ceiling = memory.kernel_bytes() + TOO_MUCH
    with lab.unprivileged():
        while memory.kernel_bytes() < ceiling:
            for _ in range(BATCH):
                code = traffic.try_send(link, message)
                if code == EAGAIN and peer_acknowledges:
                    sockets.wait_for(link.sock, select.POLLOUT)
                elif code:
                    return code
    return 0


def expect(outcome: differences.Outcome, code: int) -> None:
    check.equal(check.errno_name(code), check.errno_name(outcome.here), "end of the flood")


def unread_link(node: Node, host: str) -> Link:
    return Link(node.bind(host, sndbuf=LIMIT), node.bind(host, rcvbuf=LIMIT).getsockname())


@case(local=True, seconds=90)
def empty_messages_to_an_absent_peer(node: Node) -> None:
    link = Link(node.bind(sndbuf=LIMIT), (ABSENT, 4000))
    expect(differences.EMPTY_MESSAGES_UNSENT, flood(link, b"", peer_acknowledges=False))


@case(local=True, seconds=90)
def empty_messages_to_a_port_that_is_not_read(node: Node) -> None:
    link = unread_link(node, node.host)
    expect(differences.EMPTY_MESSAGES_UNREAD, flood(link, b"", peer_acknowledges=True))


@case(local=True, debug=True)
def loopback_port_that_is_not_read(node: Node) -> None:
    link = unread_link(node, LOOPBACK)
    expect(differences.LOOPBACK_UNREAD, flood(link, bytes(LIMIT), peer_acknowledges=True))
