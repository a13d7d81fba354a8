# SPDX-License-Identifier: GPL-2.0
"""The flags of recvmsg, read, and readiness for reading."""

import ctypes
import os
import select
import socket
import time
from errno import EAGAIN, EFAULT, ETIMEDOUT

from lib import check, info, raw, sockets, traffic
from lib.background import Background
from lib.case import case
from lib.lab import LOOPBACK
from lib.node import Link, Node

# Spans several fragments in either wire mode.
MESSAGE = traffic.payload(0, 40000)


def receiver_of(node: Node, *messages: bytes) -> Link | None:
    """Guest 1 sends the messages and gets None; guest 2 gets the link that they arrive on."""
    link = node.link()
    if not node.first:
        return link
    for message in messages:
        traffic.send_one(link, message)
    return None


@case()
def peek_leaves_the_message(node: Node) -> None:
    if link := receiver_of(node, MESSAGE, b"next"):
        check.equal(link.sock.recvfrom(10, socket.MSG_PEEK), (MESSAGE[:10], link.peer))
        check.same_bytes(link.sock.recv(50000, socket.MSG_PEEK), MESSAGE, "peeked message")
        length = link.sock.recv_into(bytearray(1), 1, socket.MSG_PEEK | socket.MSG_TRUNC)
        check.equal(length, len(MESSAGE))
        traffic.receive_one(link, MESSAGE)
        traffic.receive_one(link, b"next")


@case()
def short_buffer_truncates(node: Node) -> None:
    if link := receiver_of(node, MESSAGE, MESSAGE, b"exact"):
        data, _, flags, _ = link.sock.recvmsg(5000)
        check.equal((data, flags), (MESSAGE[:5000], socket.MSG_TRUNC))
        check.equal(link.sock.recv_into(bytearray(10), 10, socket.MSG_TRUNC), len(MESSAGE))
        check.equal(link.sock.recvmsg(5), (b"exact", [], 0, link.peer))


@case()
def read_takes_one_message(node: Node) -> None:
    if link := receiver_of(node, b"one", b"", b"three"):
        check.equal([os.read(link.sock.fileno(), 99) for _ in range(3)], [b"one", b"", b"three"])


@case(debug=True)
def gather_and_scatter(node: Node) -> None:
    link = node.link()
    if node.first:
        parts = [MESSAGE[:1], b"", MESSAGE[1:4097], MESSAGE[4097:]]
        check.equal(link.sock.sendmsg(parts, [], 0, link.peer), len(MESSAGE))
    else:
        buffers = [bytearray(size) for size in (3, 0, 16383, len(MESSAGE) - 16386)]
        check.equal(link.sock.recvmsg_into(buffers), (len(MESSAGE), [], 0, link.peer))
        check.same_bytes(b"".join(buffers), MESSAGE, "scattered message")


@case(debug=True)
def bad_buffer_keeps_the_message(node: Node) -> None:
    if link := receiver_of(node, MESSAGE):
        with check.fails(EFAULT):
            raw.call("recv", link.sock, raw.BAD_POINTER, ctypes.c_size_t(100), 0)
        traffic.receive_one(link, MESSAGE)


@case()
def unbound_port_drops_silently(node: Node) -> None:
    link = traffic.establish(node, node.link())
    counters = info.Counters()
    node.sync()
    if node.first:
        link.sock.sendto(b"to nobody", (node.peer_host, 9))
    traffic.round_trip(link, node.first)
    if not node.first:
        counters.expect_risen("recv_drop_no_sock")


@case(local=True)
def empty_queue(node: Node) -> None:
    sock = node.bind()
    with check.fails(EAGAIN):
        sock.recv(1, socket.MSG_DONTWAIT)
    sockets.set_timeout(sock, socket.SO_RCVTIMEO, 0.1)
    start = time.monotonic()
    with check.fails(ETIMEDOUT):
        sock.recv(1)
    check.that(time.monotonic() - start >= 0.09, "the time-out ran its course")
    sock.setblocking(False)
    with check.fails(EAGAIN):
        sock.recv(1)


@case(local=True, debug=True)
def poll_follows_the_queue(node: Node) -> None:
    readable, writable = select.POLLIN | select.POLLRDNORM, select.POLLOUT | select.POLLWRNORM
    near, far = node.local_links(LOOPBACK)
    # The first poll also reports every congestion update since the module was loaded.
    sockets.ready(far.sock, readable)
    check.equal(sockets.ready(far.sock, readable | writable), writable)
    poller = Background(lambda: sockets.wait_for(far.sock, readable))
    poller.wait_until_asleep()
    traffic.send_one(near, b"")
    check.equal(poller.result(), readable)
    check.equal(sockets.ready(far.sock, readable | writable), readable | writable)
    traffic.receive_one(far, b"")
    check.equal(sockets.ready(far.sock, readable | writable), writable)


@case(local=True, debug=True)
def edge_triggered_epoll_reports_each_arrival(node: Node) -> None:
    near, far = node.local_links(LOOPBACK)
    with select.epoll() as epoll:
        epoll.register(far.sock, select.EPOLLIN | select.EPOLLET)
        for _ in range(3):
            check.equal(epoll.poll(0), [], "events with no new message")
            traffic.send_one(near, b"unread")
            check.equal(epoll.poll(), [(far.sock.fileno(), select.EPOLLIN)])
        # A socket may be closed while it is still in the set.
        far.sock.close()
        check.equal(epoll.poll(0), [], "events after close")


@case(debug=True)
def readers_share_a_socket(node: Node) -> None:
    readers = 4
    messages = [traffic.payload(index, 5000) for index in range(node.scaled(400, 60))]
    if link := receiver_of(node, *messages, *[b""] * readers):
        sock = link.sock
        threads = [
            Background(lambda: list(iter(lambda: sock.recv(6000), b""))) for _ in range(readers)
        ]
        received = [message for thread in threads for message in thread.result()]
        check.that(sorted(received) == sorted(messages), "each message went to exactly one reader")
