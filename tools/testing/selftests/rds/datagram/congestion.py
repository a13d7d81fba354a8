# SPDX-License-Identifier: GPL-2.0
"""A full port refuses its senders, and only them, and wakes them when it has room."""

import select
import socket
import time
from collections.abc import Callable
from errno import ENOBUFS

from lib import check, congestion, info, sockets, traffic
from lib.background import Background
from lib.case import case
from lib.congestion import LIMIT
from lib.lab import ABSENT
from lib.node import Link, Node

RELEASED = b"sent once the port had room"


def wait_in_send(link: Link) -> None:
    traffic.send_one(link, RELEASED)


def wait_in_poll(link: Link) -> None:
    while code := traffic.try_send(link, RELEASED):
        check.equal(code, ENOBUFS, "errno")
        sockets.wait_for(link.sock, select.POLLIN)


def wait_in_epoll(link: Link, events: int = select.EPOLLIN) -> None:
    with select.epoll() as epoll:
        # C signs a poller up for congestion updates only straight after ENOBUFS.
        check.equal(traffic.try_send(link, RELEASED), ENOBUFS, "errno")
        epoll.register(link.sock, events)
        while code := traffic.try_send(link, RELEASED):
            check.equal(code, ENOBUFS, "errno")
            epoll.poll()


def wait_in_edge_triggered_epoll(link: Link) -> None:
    wait_in_epoll(link, select.EPOLLIN | select.EPOLLET)


def block_and_release(node: Node, wait: Callable[[Link], None]) -> None:
    """Nothing but the congestion update follows the drain, so nothing else can wake the waiter."""
    link, other = node.link(rcvbuf=LIMIT), node.link()
    for round_number in range(node.scaled(15, 2)):
        if node.first:
            probes = congestion.fill(link)
            waiter = Background(lambda: wait(link))
            waiter.wait_until_asleep()
        if round_number == 0:
            traffic.both_ways(node, other, [5000] * 20)
        if node.first:
            waiter.wait_until_asleep()
            node.tell(probes)
            waiter.result()
        else:
            congestion.drain(link, node.hear())
            traffic.receive_one(link, RELEASED)
        node.sync()


@case(debug=True)
def wakes_blocking_send(node: Node) -> None:
    block_and_release(node, wait_in_send)


@case()
def wakes_poll(node: Node) -> None:
    block_and_release(node, wait_in_poll)


@case()
def wakes_epoll(node: Node) -> None:
    block_and_release(node, wait_in_epoll)


@case(debug=True)
def wakes_edge_triggered_epoll(node: Node) -> None:
    block_and_release(node, wait_in_edge_triggered_epoll)


@case(debug=True)
def sets_above_the_limit_and_clears_below_half(node: Node) -> None:
    link, other = node.link(rcvbuf=LIMIT), node.link()
    pieces = [bytes(LIMIT // 2), bytes(1), bytes(LIMIT // 2 - 1), bytes(1)]

    def expect(code: int) -> None:
        # Any update is on the wire ahead of the second reply.
        for _ in range(2):
            traffic.establish(node, other)
        if node.first:
            check.equal(traffic.try_send(link, b""), code, "errno")
        node.sync()

    if node.first:
        for piece in pieces[:3]:
            traffic.send_one(link, piece)
    expect(0)
    if node.first:
        traffic.send_one(link, pieces[3])
    expect(ENOBUFS)
    for piece, code in zip(pieces, (ENOBUFS, ENOBUFS, 0), strict=False):
        if not node.first:
            traffic.receive_one(link, piece)
        expect(code)


@case()
def is_tested_before_send_space_and_ignores_the_timeout(node: Node) -> None:
    link = node.link(rcvbuf=LIMIT)
    if not node.first:
        congestion.drain(link, node.hear())
        traffic.receive_one(link, RELEASED)
        return
    counters = info.Counters()
    probes = congestion.fill(link)
    counters.expect_risen("cong_update_received")

    full = Link(node.bind(sndbuf=LIMIT), link.peer)
    full.sock.sendto(bytes(LIMIT), (ABSENT, 4000))
    check.equal(traffic.try_send(full, b"x"), ENOBUFS, "errno")

    sockets.set_timeout(link.sock, socket.SO_SNDTIMEO, 0.01)
    waiter = Background(lambda: wait_in_send(link))
    waiter.wait_until_asleep()
    # Lets the time-out pass ten times over.
    time.sleep(0.1)
    waiter.wait_until_asleep()
    node.tell(probes)
    waiter.result()


@case(debug=True)
def close_clears_the_port(node: Node) -> None:
    link = node.link(rcvbuf=LIMIT)
    if node.first:
        congestion.fill(link)
        waiter = Background(lambda: wait_in_send(link))
        waiter.wait_until_asleep()
        node.tell()
        waiter.result()
    else:
        node.hear()
        link.sock.close()


@case()
def slow_reader_loses_nothing(node: Node) -> None:
    """Each message overfills the port, so updates race with the sender all the time."""
    link = node.link(sndbuf=2 * LIMIT, rcvbuf=LIMIT)
    counters = info.Counters()
    traffic.one_way(node, link, [LIMIT + 1] * 300, node.first)
    if node.first:
        counters.expect_risen("cong_update_received")


@case(local=True, debug=True)
def applies_to_the_own_address(node: Node) -> None:
    near, far = node.local_links(node.host)
    far.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, LIMIT)
    probes = congestion.fill(near)
    waiter = Background(lambda: wait_in_send(near))
    waiter.wait_until_asleep()
    congestion.drain(far, probes)
    traffic.receive_one(far, RELEASED)
