# SPDX-License-Identifier: GPL-2.0
"""Queued messages are charged to their socket's memory cgroup, and senders stop short of its limit.

Anything that reached the limit would have the case's own process killed.
"""

import select
from errno import EAGAIN, ENOBUFS, ENOMEM

from isolation import cgroup
from isolation.paused_reader import fill, read_all
from lib import check, lab, sockets, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import any_fabric, native, two_kernels, with_rust
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node

LIMIT = 8 * MIB
# The least that a queued message takes.
RECORD_HEADER = 16


@case(with_rust, any_fabric, two_kernels, local=True, debug=True)
def unread_loopback_ports(node: Node) -> None:
    for size in (2 * KIB, 32 * KIB):
        with cgroup.limited(LIMIT) as readers, cgroup.limited(LIMIT) as senders:
            with readers.entered():
                ports = [node.bind(LOOPBACK) for _ in range(8)]
            with senders.entered():
                sender = node.bind(LOOPBACK)
                links = [Link(sender, port.getsockname()) for port in ports]
                counts = [fill(link, size) for link in links]
            held = sum(counts) * size
            check.that(LIMIT // 4 < held <= readers.current() < LIMIT, f"{held} bytes are charged")
            check.that(senders.current() < LIMIT // 4, "the sender is not charged for them")
            check.equal(counts[1:], [1] * 7, "messages for ports that were empty")

            check.equal(traffic.try_send(links[0], b""), ENOBUFS, "errno")
            for port, count in zip(ports, counts, strict=True):
                read_all(port, {sender.getsockname()[1]: count}, size)
            check.equal(sockets.ready(sender, select.POLLIN), select.POLLIN, "the sender is told")
            check.that(fill(links[0], size) > counts[0] // 2, "the room is there again")
            node.close_sockets()


@case(with_rust, any_fabric, two_kernels, local=True)
def one_message_on_each_of_many_ports(node: Node) -> None:
    with cgroup.limited(LIMIT) as group:
        with group.entered():
            ports = [node.bind(LOOPBACK) for _ in range(64)]
        sender = node.bind(LOOPBACK)
        codes = [traffic.try_send(Link(sender, p.getsockname()), bytes(MIB // 4)) for p in ports]
        check.equal(set(codes), {0, ENOMEM}, "errnos")
        check.that(codes.count(0) * MIB // 4 < group.current() < LIMIT, "they are charged")
        node.close_sockets()


@case(with_rust, any_fabric, two_kernels, local=True)
def messages_for_an_absent_peer(node: Node) -> None:
    """They are empty, so all that they take is bookkeeping."""
    with cgroup.limited(LIMIT) as group, group.entered():
        link = Link(node.bind(), (ABSENT, 4000))
        with lab.unprivileged():
            count = fill(link, 0)
        check.equal(traffic.try_send(link, b""), EAGAIN, "errno")
        check.equal(sockets.ready(link.sock, select.POLLOUT), 0, "readiness")
        check.that(count * RECORD_HEADER < group.current() < LIMIT, f"{count} messages are charged")
        check.equal(group.times_at_the_limit(), 0, "times at the limit")
        sockets.cancel(link.sock, link.peer)
        check.equal(sockets.ready(link.sock, select.POLLOUT), select.POLLOUT, "readiness at last")
        node.close_sockets()


@case(with_rust, any_fabric, two_kernels, local=True)
def pressure_ends_for_every_socket(node: Node) -> None:
    with cgroup.limited(LIMIT) as group, group.entered():
        hog, other = (Link(node.bind(), (ABSENT, 4000)) for _ in range(2))
        fill(hog, 32 * KIB)
        check.equal(fill(other, 32 * KIB), 1, "messages beside the full one")
        for link in (other, hog):
            sockets.cancel(link.sock, link.peer)
        check.equal([traffic.try_send(other, b"") for _ in range(3)], [0] * 3, "errnos afterwards")
        node.close_sockets()


@case(native, any_fabric, two_kernels, debug=True)
def peer_cannot_take_a_reader_past_its_limit(node: Node) -> None:
    size, echo = 32 * KIB, traffic.establish(node, node.link())
    if not node.first:
        link = node.link(sndbuf=4 * LIMIT)
        count = fill(link, size)
        traffic.round_trip(echo, asking=True)
        node.tell(count)
        return
    with cgroup.limited(LIMIT) as group:
        with group.entered():
            sock = node.bind()
        link = node.pair_up(sock)
        traffic.round_trip(echo, asking=False)
        check.that(LIMIT // 4 < group.current() < LIMIT, f"{group.current()} bytes are charged")
        read_all(sock, {link.peer[1]: node.hear()}, size)
        check.that(group.current() < LIMIT // 4, "the charge has been given back")
