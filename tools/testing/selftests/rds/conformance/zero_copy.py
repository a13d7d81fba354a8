# SPDX-License-Identifier: GPL-2.0
"""MSG_ZEROCOPY, and the completions that give a sender its buffers back."""

import mmap
import resource
import select
import socket
import struct
from errno import EAGAIN, EFAULT, EINVAL, ENOMEM, EOPNOTSUPP

from conformance import differences
from lib import abi, check, cmsg, info, lab, memory, module, queues, sockets, traffic, wire
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import Config, iwarp, native, tcp
from lib.node import Link, Node

BATCH = 8
SPACE = socket.CMSG_SPACE(4 + 4 * BATCH)
SIZES = [1, 200, 300, 4096, 5000, 70000, MIB]


def possible(config: Config) -> bool:
    """Needs rds_rust on node 1, or TCP."""
    return config.modules[0] == "rust" or tcp(config)


def leaves_pages_in_place(config: Config) -> bool:
    """Needs anything but iWARP, where siw copies each request as it is posted."""
    return not iwarp(config)


def enabled(link: Link) -> Link:
    link.sock.setsockopt(socket.SOL_SOCKET, abi.SO_ZEROCOPY, 1)
    return link


def cookie_of(number: int) -> list[cmsg.Cmsg]:
    return [(abi.SOL_RDS, abi.CMSG_ZCOPY_COOKIE, struct.pack("I", number))]


def send(link: Link, number: int, *buffers: bytes | bytearray | memoryview) -> None:
    sent = link.sock.sendmsg(buffers, cookie_of(number), abi.MSG_ZEROCOPY, link.peer)
    check.equal(sent, sum(map(len, buffers)), "result of sendmsg")


def cookies_in(received: cmsg.Received) -> list[int]:
    count, *cookies = struct.unpack(f"{1 + BATCH}I", received.only(abi.CMSG_ZCOPY_COMPLETION))
    return cookies[:count]


def completions(sock: socket.socket, count: int) -> list[int]:
    found: list[int] = []
    while len(found) < count:
        sockets.wait_for(sock, select.POLLIN)
        try:
            received = cmsg.Received(*sock.recvmsg(1, SPACE, socket.MSG_DONTWAIT))
        except BlockingIOError:
            check.that(differences.UPDATE_WAKES_EVERY_SOCKET.here, "POLLIN means a completion")
            continue
        check.equal(received.message, b"", "the message of a completion")
        found += cookies_in(received)
    return found


@case(local=True)
def needs_the_option_the_flag_a_cookie_and_a_payload(node: Node) -> None:
    near, far = node.local_links(node.host)
    with check.fails(EINVAL, "no option"):
        send(near, 1, b"x")
    enabled(near)
    if not tcp(node.config):
        with check.fails(differences.ZERO_COPY_OVER_RDMA.here):
            send(near, 1, b"x")
        if not node.rust:
            return
        traffic.receive_one(far, b"x")
        check.equal(completions(near.sock, 1), [1])
    with check.fails(EINVAL, "no cookie"):
        cmsg.send(near, [], b"x", abi.MSG_ZEROCOPY)
    with check.fails(EINVAL, "no flag"):
        cmsg.send(near, cookie_of(2), b"x")
    with check.fails(EINVAL, "no payload"):
        send(near, 3)
    with check.fails(EINVAL, "a short cookie"):
        cmsg.send(near, [(abi.SOL_RDS, abi.CMSG_ZCOPY_COOKIE, b"1")], b"x", abi.MSG_ZEROCOPY)
    with check.fails(EOPNOTSUPP, "a loopback address"):
        send(enabled(node.local_links(lab.LOOPBACK)[0]), 4, b"x")


@case(possible, debug=True)
def buffers_can_be_changed_once_they_complete(node: Node) -> None:
    """The receiver reads only when each has been overwritten. Each is in three unaligned parts."""
    link, pinned = node.link(), memory.pinned_pages()
    if node.first:
        enabled(link)
        for number, size in enumerate(SIZES):
            buffer = bytearray(traffic.payload(number, size))
            view = memoryview(buffer)
            send(link, number, view[: size // 3], view[size // 3 : size // 2], view[size // 2 :])
            check.equal(completions(link.sock, 1), [number])
            buffer[:] = bytes(size)
        check.wait_until(lambda: memory.pinned_pages() == pinned)
    node.sync()
    for number, size in enumerate(SIZES if not node.first else ()):
        traffic.receive_one(link, traffic.payload(number, size))


@case(native, leaves_pages_in_place)
def sends_from_the_pages_and_completes_only_when_acknowledged(node: Node) -> None:
    """What is written while the wire is cut is what a new link sends, so there was no copy."""
    link, buffer = traffic.establish(node, node.link()), bytearray(64 * KIB)
    if not node.first:
        traffic.receive_one(link, traffic.payload(1, len(buffer)))
        return
    with wire.cut():
        send(enabled(link), 7, buffer)
        check.equal(sockets.ready(link.sock, select.POLLIN, 300), 0, "events")
        counters = info.Counters()
        module.reset(*link.hosts)
        counters.wait_for("conn_reset")
        buffer[:] = traffic.payload(1, len(buffer))
    check.equal(completions(link.sock, 1), [7])


@case(possible, debug=True)
def completions_come_in_batches_and_ride_on_datagrams(node: Node) -> None:
    link, count, message = node.link(), 2 * BATCH + 3, traffic.payload(0, 3000)
    if not node.first:
        for _ in range(count):
            traffic.receive_one(link, message)
        node.hear()
        traffic.send_one(link, b"no room")
        traffic.send_one(link, b"room")
        return
    for number in range(count):
        send(enabled(link), number, message)
    check.wait_until(lambda: not queues.of(link.sock, abi.INFO_SEND_MESSAGES))
    check.wait_until(lambda: not queues.of(link.sock, abi.INFO_RETRANS_MESSAGES))
    with check.fails(EAGAIN, "without room for a batch"):
        link.sock.recvmsg(1, SPACE - 1, socket.MSG_DONTWAIT)
    node.tell()
    check.equal(cmsg.receive(link.sock, 0).message, b"no room")
    received = cmsg.receive(link.sock)
    check.equal((received.message, len(cookies_in(received))), (b"room", BATCH))
    found = cookies_in(received) + completions(link.sock, count - BATCH)
    check.equal(found if node.rust else sorted(found), list(range(count)), "cookies")
    check.equal(sockets.ready(link.sock, select.POLLIN), 0, "events")


@case(native, local=True, debug=True)
def is_held_to_memlock_and_freed_by_cancel_and_close(node: Node) -> None:
    link, pinned = enabled(Link(node.bind(), (lab.ABSENT, 9))), memory.pinned_pages()
    size, pages = 64 * KIB, memoryview(mmap.mmap(-1, 3 * 64 * KIB))
    first, second, third = (pages[start : start + size] for start in range(0, len(pages), size))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (2 * size, 2 * size))
    with lab.unprivileged():
        send(link, 1, first)
        send(link, 2, second)
        with check.fails(ENOMEM, "past the limit"):
            send(link, 3, third)
        sockets.cancel(link.sock, link.peer)
        check.equal(sorted(completions(link.sock, 2)), [1, 2], "cookies")
        send(link, 4, third)
    with check.fails(EFAULT, "memory that cannot be read"):
        send(link, 5, memoryview(mmap.mmap(-1, size, prot=0)))
    check.equal(sockets.ready(link.sock, select.POLLIN), 0, "events after failed sends")
    sockets.abort(link.sock)
    check.wait_until(lambda: memory.pinned_pages() == pinned)
