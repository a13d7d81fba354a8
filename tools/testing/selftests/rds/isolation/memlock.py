# SPDX-License-Identifier: GPL-2.0
"""An ordinary user's RDMA, within RLIMIT_MEMLOCK."""

import resource
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EAGAIN, ENOMEM

from conformance.pins import balanced
from lib import abi, check, cmsg, lab, rdma, sockets, traffic, wire
from lib.abi import KIB, MIB, OWN_PAGE, PAGE
from lib.case import case
from lib.config import native, two_namespaces, with_rust
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

SIZE = 64 * KIB
FIT = 4
LIMIT = FIT * SIZE


@contextmanager
def ordinary_user() -> Iterator[None]:
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (LIMIT, LIMIT))
    with lab.unprivileged():
        yield


def write(link: Link, cookie: int, buffer: Buffer, flags: int = 0) -> None:
    transfer = Transfer(cookie, [buffer.span()], abi.RDMA_WRITE)
    cmsg.send(link, [transfer.cmsg], b"wrote", flags)


def lend(link: Link, writes: int) -> None:
    """The last write has pattern 1."""
    region = Buffer(SIZE)
    rdma.offer(link, region.span())
    for _ in range(writes):
        traffic.receive_one(link, b"wrote")
    region.expect(rdma.pattern_of(SIZE, 1))


@case(native, debug=True)
@balanced
def blocking_writes_wait(node: Node) -> None:
    link, count = node.link(), 3 * FIT
    if not node.first:
        lend(link, count)
        return
    cookie = rdma.take_offer(link)
    buffers = [Buffer(SIZE, pattern) for pattern in range(count, 0, -1)]
    with ordinary_user():
        for buffer in buffers:
            write(link, cookie, buffer)


@case(native, two_namespaces, debug=True)
@balanced
def non_blocking_write_is_told_of_room(node: Node) -> None:
    link = node.link()
    if not node.first:
        lend(link, 2 * FIT + 1)
        return
    cookie, other = rdma.take_offer(link), node.bind()
    *first, last = [Buffer(SIZE, pattern) for pattern in range(FIT + 1, 0, -1)]
    lent, huge = Buffer(OWN_PAGE), Buffer(LIMIT + OWN_PAGE)
    with wire.cut(), ordinary_user():
        # Pages that are pinned already cost nothing more.
        for buffer in first * 2:
            write(link, cookie, buffer, socket.MSG_DONTWAIT)
        with check.fails(EAGAIN, "a write past the limit"):
            write(link, cookie, last, socket.MSG_DONTWAIT)
        check.equal(sockets.ready(link.sock, select.POLLOUT), 0, "readiness")
        with check.fails(ENOMEM, "a write that can never fit"):
            write(link, cookie, huge)
        other.setblocking(False)
        with check.fails(EAGAIN, "a region past the limit"):
            rdma.get_mr(other, lent.span())
    for sock in (link.sock, other):
        sockets.wait_for(sock, select.POLLOUT)
    with ordinary_user():
        write(link, cookie, last)


@case(with_rust, local=True)
@balanced
def each_page_counts_once(node: Node) -> None:
    sock, buffer = node.bind(), Buffer(LIMIT + OWN_PAGE)
    with ordinary_user():
        cookies = [rdma.get_mr(sock, buffer.span(at, OWN_PAGE)) for at in range(0, LIMIT, OWN_PAGE)]
        whole = rdma.get_mr(sock, buffer.span(0, LIMIT))
        rdma.free_mr(sock, cookies[0])
        with check.fails(ENOMEM, "a page too many"):
            rdma.get_mr(sock, buffer.span(LIMIT, OWN_PAGE))
        rdma.free_mr(sock, whole)
        rdma.get_mr(sock, buffer.span(LIMIT, OWN_PAGE))


@case(with_rust)
@balanced
def whole_mebibyte_as_malloc_aligns_it(node: Node) -> None:
    link, offset = traffic.establish(node, node.link()), 16
    buffer = Buffer(MIB + PAGE, int(node.acts))
    span = buffer.span(offset, MIB)
    if node.acts:
        rdma.offer(link, span)
        traffic.receive_one(link, b"wrote")
        expected = bytearray(rdma.pattern_of(MIB + PAGE, 1))
        expected[offset : offset + MIB] = rdma.pattern_of(MIB + PAGE, 0)[offset : offset + MIB]
        buffer.expect(expected)
    else:
        Transfer(rdma.take_offer(link), [span], abi.RDMA_WRITE).send(link, b"wrote")
