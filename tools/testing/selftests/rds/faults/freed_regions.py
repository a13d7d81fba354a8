# SPDX-License-Identifier: GPL-2.0
"""Once a region is freed, neither the fixed siw nor TCP beneath it touches its memory.

Guest 1 owns the region, and fills it with poison as soon as it is its own again.
"""

import socket
from collections.abc import Callable
from contextlib import AbstractContextManager

from faults import rogue, stuck_read
from lib import abi, check, rdma, sysctl, traffic, wire
from lib.abi import KIB
from lib.case import case
from lib.config import in_lab, native, siw
from lib.node import Link, Node

Free = Callable[[socket.socket, int], None]

SIZE = stuck_read.SIZE
OLD, NEW, POISON = b"o", b"n", b"!"
# The region takes four seconds to cross.
KILOBITS = 2000
TOKEN = 7
TCP_WMEM = "/proc/sys/net/ipv4/tcp_wmem"


def by_close(sock: socket.socket, _cookie: int) -> None:
    sock.close()


def filled(byte: bytes) -> rdma.Buffer:
    buffer = rdma.Buffer(SIZE)
    buffer.memory[:] = byte * SIZE
    return buffer


def small_tcp_buffers() -> AbstractContextManager[None]:
    """Otherwise a new connection could take a copy of the whole region before it is freed."""
    return sysctl.changed(TCP_WMEM, f"{4 * KIB} {16 * KIB} {64 * KIB}")


def lend(node: Node, link: Link, buffer: rdma.Buffer) -> tuple[socket.socket, int]:
    """From a socket of its own, so that closing it leaves the link's open."""
    sock = node.bind(link.hosts[0])
    cookie = rdma.get_mr(sock, buffer.span())
    node.tell(cookie)
    return sock, cookie


def expect_failure(statuses: list[tuple[int, int]]) -> None:
    ((token, status),) = statuses
    check.equal(token, TOKEN, "token")
    check.that(status != abi.STATUS_SUCCESS, "the operation failed")


def free_in_mid_read(node: Node, free: Free) -> None:
    with small_tcp_buffers():
        link = traffic.establish(node, node.fresh_link())
        if node.first:
            region = filled(OLD)
            sock, cookie = lend(node, link, region)
            with wire.paced(KILOBITS):
                node.sync()
                node.hear()
                free(sock, cookie)
                region.memory[:] = POISON * SIZE
            node.hear()
            return
        sink, cookie = filled(NEW), node.hear()
        node.sync()
        rdma.Transfer(cookie, [sink.span()], abi.RDMA_NOTIFY_ME, TOKEN).send(link, b"read")
        check.wait_until(lambda: sink.memory[:1] == OLD)
        node.tell()
        statuses = rdma.statuses(link.sock)
        check.equal(sink.memory[:].count(POISON), 0, "bytes of poison that were read")
        expect_failure(statuses)
        node.tell()


def free_in_mid_write(node: Node, free: Free) -> None:
    link = traffic.establish(node, node.fresh_link())
    if node.first:
        region = filled(OLD)
        sock, cookie = lend(node, link, region)
        check.wait_until(lambda: region.memory[:1] == NEW)
        free(sock, cookie)
        region.memory[:] = POISON * SIZE
        node.tell()
        node.hear()
        region.expect(POISON * SIZE, "the freed memory")
        return
    source, cookie = filled(NEW), node.hear()
    flags = abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME
    with wire.paced(KILOBITS):
        rdma.Transfer(cookie, [source.span()], flags, TOKEN).send(link, b"written")
        node.hear()
    expect_failure(rdma.statuses(link.sock))
    node.tell()


@case(native, siw, in_lab, debug=True)
def freed_in_mid_read(node: Node) -> None:
    free_in_mid_read(node, rdma.free_mr)


@case(native, siw, in_lab)
def closed_in_mid_read(node: Node) -> None:
    free_in_mid_read(node, by_close)


@case(native, siw, in_lab, debug=True)
def freed_in_mid_write(node: Node) -> None:
    free_in_mid_write(node, rdma.free_mr)


@case(native, siw, in_lab)
def closed_in_mid_write(node: Node) -> None:
    free_in_mid_write(node, by_close)


@case(native, siw, in_lab, debug=True)
def freeing_does_not_wait_for_a_stuck_reader(node: Node) -> None:
    """The answer waits for room in the socket, most likely in the middle of a frame."""
    with small_tcp_buffers():
        rogue.take_over(node)
        if node.first:
            region = filled(OLD)
            stuck_read.free_under_it(node, region)
            region.memory[:] = POISON * SIZE
            node.tell()
            node.hear()
            return
        with stuck_read.started(node) as endpoint:
            data = stuck_read.finish(endpoint)
            check.same_bytes(data, OLD * len(data), "what was read")
            check.that(0 < len(data) < SIZE, f"the read was cut short, not at {len(data)} bytes")
            node.tell()
