# SPDX-License-Identifier: GPL-2.0
"""Waiting for send space, and interrupting each kind of wait."""

import select
import socket
from collections.abc import Callable
from errno import EAGAIN, EINTR, ETIMEDOUT
from functools import partial

from lib import check, congestion, raw, sockets, sysctl, traffic
from lib.background import Background
from lib.case import case
from lib.lab import ABSENT
from lib.node import Link, Node

SNDBUF = 4096


def full_socket(node: Node) -> Link:
    """A socket whose send space is taken by messages that nobody will acknowledge."""
    link = Link(node.bind(sndbuf=SNDBUF), (ABSENT, 4000))
    traffic.send_one(link, bytes(SNDBUF))
    return link


def interrupt(call: Callable[[], object]) -> None:
    def interrupted() -> None:
        with check.fails(EINTR):
            call()

    waiter = Background(interrupted)
    waiter.wait_until_asleep()
    waiter.interrupt()
    waiter.result()


@case(local=True)
def one_message_may_overshoot(node: Node) -> None:
    link = Link(node.bind(sndbuf=SNDBUF), (ABSENT, 4000))
    check.equal(traffic.try_send(link, bytes(SNDBUF - 1)), 0)
    check.equal(sockets.ready(link.sock, select.POLLOUT), select.POLLOUT)
    check.equal(traffic.try_send(link, bytes(SNDBUF)), 0)
    check.equal(sockets.ready(link.sock, select.POLLOUT), 0)
    check.equal(traffic.try_send(link, b""), EAGAIN)


@case(local=True)
def send_times_out(node: Node) -> None:
    link = full_socket(node)
    sockets.set_timeout(link.sock, socket.SO_SNDTIMEO, 0.1)
    with check.fails(ETIMEDOUT):
        traffic.send_one(link, b"x")


@case(local=True, debug=True)
def signal_interrupts_receive(node: Node) -> None:
    sock = node.bind()
    interrupt(lambda: raw.recv(sock, 1))


@case(local=True, debug=True)
def signal_interrupts_wait_for_space(node: Node) -> None:
    link = full_socket(node)
    interrupt(lambda: raw.sendto(link.sock, b"x", raw.sockaddr(*link.peer)))


@case(debug=True)
def signal_interrupts_wait_for_port(node: Node) -> None:
    link = node.link(rcvbuf=congestion.LIMIT)
    if node.first:
        probes = congestion.fill(link)
        interrupt(lambda: raw.sendto(link.sock, b"interrupted", raw.sockaddr(*link.peer)))
        node.tell(probes)
    else:
        congestion.drain(link, node.hear())
    traffic.round_trip(link, node.first)


def send_when_ready(link: Link, sizes: list[int], wait: Callable[[], object]) -> None:
    for index, size in enumerate(sizes):
        while code := traffic.try_send(link, traffic.payload(index, size)):
            check.equal(code, EAGAIN, "errno")
            wait()


def send_blocking(link: Link, sizes: list[int]) -> None:
    for index, size in enumerate(sizes):
        traffic.send_one(link, traffic.payload(index, size))


def send_with_poll(link: Link, sizes: list[int]) -> None:
    send_when_ready(link, sizes, lambda: sockets.wait_for(link.sock, select.POLLOUT))


def send_with_epoll(link: Link, sizes: list[int]) -> None:
    with select.epoll() as epoll:
        epoll.register(link.sock, select.EPOLLOUT | select.EPOLLET)
        send_when_ready(link, sizes, epoll.poll)


@case(debug=True)
def no_sender_misses_its_wakeup(node: Node) -> None:
    """Every kind of waiter, on a socket each and on one that they share, behind a tiny ring."""
    sysctl.size_rings(sysctl.SMALLEST_SEND_RING, sysctl.SMALLEST_WINDOW)
    sizes = [SNDBUF // 2] * node.scaled(100, 15)
    ways = (send_blocking, send_with_poll, send_with_epoll)
    shared = traffic.establish(node, node.fresh_link(sndbuf=SNDBUF))
    own = [node.link(shared.hosts[0], sndbuf=SNDBUF) for _ in ways]
    if node.first:
        jobs = [*zip(ways, own, strict=True), *((way, shared) for way in ways)]
        for sender in [Background(partial(way, link, sizes)) for way, link in jobs]:
            sender.result()
        return
    messages = [traffic.payload(index, size) for index, size in enumerate(sizes)]
    for link in own:
        for message in messages:
            traffic.receive_one(link, message)
    received = [shared.sock.recv(SNDBUF) for _ in messages * len(ways)]
    check.that(sorted(received) == sorted(messages * len(ways)), "all three streams arrived")
