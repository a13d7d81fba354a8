# SPDX-License-Identifier: GPL-2.0
"""RDS_CANCEL_SENT_TO."""

import socket
from errno import EAGAIN, ENOTCONN

from conformance import differences
from lib import abi, addresses, check, queues, raw, sockets, sysctl, traffic, wire
from lib.background import Background
from lib.case import case
from lib.config import native
from lib.lab import ABSENT
from lib.node import Link, Node

ABSENT6 = "2001:db8::ffff"


def cancel(sock: socket.socket, address: bytes) -> None:
    sock.setsockopt(abi.SOL_RDS, abi.RDS_CANCEL_SENT_TO, address)


def unsent_ports(sock: socket.socket) -> list[int]:
    return [entry.remote[1] for entry in queues.of(sock, abi.INFO6_SEND_MESSAGES)]


@case(local=True)
def needs_a_bound_socket(node: Node) -> None:
    with check.fails(ENOTCONN):
        cancel(node.unbound(), raw.sockaddr(ABSENT, 4000))


@case(local=True, debug=True)
def takes_one_destination_of_one_socket(node: Node) -> None:
    for host, absent in ((node.host, ABSENT), (addresses.ipv6(), ABSENT6)):
        sock, bystander = node.bind(host), node.bind(host)
        for port in (4000, 4001, 4000):
            sock.sendto(b"unsent", (absent, port))
        bystander.sendto(b"unsent", (absent, 4000))
        cancel(sock, raw.sockaddr(host, 4000))
        check.equal(unsent_ports(sock), [4000, 4001, 4000], "after cancelling another address")
        cancel(sock, raw.sockaddr(absent, 4000))
        check.equal(unsent_ports(sock), [4001])
        check.equal(unsent_ports(bystander), [4000])


@case(local=True, debug=True)
def wakes_a_sender(node: Node) -> None:
    link = Link(node.bind(sndbuf=4096), (ABSENT, 4000))
    traffic.send_one(link, bytes(4096))
    check.equal(traffic.try_send(link, b"x"), EAGAIN, "errno")
    sender = Background(lambda: link.sock.sendto(b"x", (ABSENT, 4001)))
    sender.wait_until_asleep()
    cancel(link.sock, raw.sockaddr(*link.peer))
    check.equal(sender.result(), 1)


@case()
def cancelled_messages_never_arrive(node: Node) -> None:
    link = node.fresh_link()
    if node.first:
        # The handshake cannot end while the request is on the wire.
        with wire.delayed(400):
            traffic.send_one(link, b"cancelled")
            cancel(link.sock, raw.sockaddr(*link.peer))
    traffic.one_way(node, link, [100], node.first)


@case(native, debug=True)
def spares_only_what_has_begun_to_leave(node: Node) -> None:
    """No credit can return, so only a window of frames has left. SO_LINGER of 0 does the same."""
    sysctl.size_rings(window=sysctl.SMALLEST_WINDOW)
    *links, other = node.fresh_links(3)
    size = sysctl.NATIVE_FRAME
    for link, linger in zip(links, (False, True), strict=True):
        traffic.establish(node, other)
        if node.first:
            with wire.cut():
                traffic.send(link, [size] * 20)
                if linger:
                    sockets.abort(link.sock)
                else:
                    sockets.cancel(link.sock, link.peer)
        traffic.establish(node, other)
        arrived = 0
        while not node.first and sockets.has_message(link.sock):
            traffic.receive_one(link, traffic.payload(arrived, size))
            arrived += 1
        check.that(arrived <= sysctl.SMALLEST_WINDOW, f"{arrived} messages had begun to leave")


@case(local=True)
def no_address_means_everything(node: Node) -> None:
    sock = node.bind()
    for port in (4000, 4001):
        sock.sendto(b"unsent", (ABSENT, port))
    refusal = differences.CANCEL_EVERYTHING.here
    with check.fails(refusal):
        cancel(sock, b"")
    check.equal(unsent_ports(sock), [4000, 4001] if refusal else [])
