# SPDX-License-Identifier: GPL-2.0
"""RDMA reads and writes that succeed. Guest 2 owns the region and guest 1 acts on it."""

import socket
from collections.abc import Sequence

from conformance import differences
from conformance.pins import balanced
from lib import abi, adapter, addresses, check, cmsg, rdma, sockets, traffic
from lib.abi import KIB, MIB, PAGE, RDMA_FENCE, RDMA_NOTIFY_ME, RDMA_READ, RDMA_SILENT, RDMA_WRITE
from lib.case import case
from lib.node import Link, Node
from lib.rdma import Buffer, Span, Transfer

OWNER, INITIATOR = 1, 2
TOKEN = 0xFEDCBA9876543210

# Without the fence, the message could tell the owner that a read is over before it is.
READ = RDMA_READ | RDMA_FENCE


def transfer(
    node: Node, link: Link, flags: int, pieces: Sequence[Span], start: int = 0, skip: int = 0
) -> None:
    """Move data between `pieces` of one buffer and a region that begins `start` into another.

    The transfer begins `skip` into the region. Both buffers are compared whole.
    """
    total = sum(length for _, length in pieces)
    sizes = start + skip + total + PAGE, max(map(sum, pieces)) + PAGE
    remote, local = (
        bytearray(rdma.pattern_of(*it)) for it in zip(sizes, (OWNER, INITIATOR), strict=True)
    )
    at = start + skip
    for offset, length in pieces:
        if flags & RDMA_WRITE:
            remote[at : at + length] = local[offset : offset + length]
        else:
            local[offset : offset + length] = remote[at : at + length]
        at += length

    if node.first:
        buffer = Buffer(len(local), INITIATOR)
        spans = [buffer.span(*piece) for piece in pieces]
        cookie = rdma.take_offer(link)
        Transfer(cookie, spans, flags | RDMA_NOTIFY_ME, TOKEN, (skip, total)).send(link, b"done")
        rdma.expect_status(link.sock, TOKEN)
        buffer.expect(local, "initiator's memory")
    else:
        buffer = Buffer(len(remote), OWNER)
        cookie = rdma.offer(link, buffer.span(start, skip + total))
        traffic.receive_one(link, b"done")
        buffer.expect(remote, "owner's memory")
        rdma.free_mr(link.sock, cookie)
    node.sync()


def each_shape(node: Node, flags: int) -> None:
    link = traffic.establish(node, node.link())
    largest = adapter.largest_region(node.config)
    for size in node.scaled((1, PAGE - 1, PAGE, PAGE + 1, 64 * KIB, largest), (1, 64 * KIB)):
        transfer(node, link, flags, [(0, size)])
    # A few bytes on either side of a boundary between pages of any size.
    transfer(node, link, flags, [(64 * KIB - 3, 20)], start=64 * KIB - 3)
    transfer(node, link, flags, [(4095, 10000)], start=1, skip=4097)
    transfer(node, link, flags, [(5, 1), (9000, 5000), (100, 4096), (20000, 3)], start=4000)
    transfer(node, link, flags, [(n * 200, 131) for n in range(node.scaled(1024, 40))], start=77)
    if not node.config.debug:
        # The largest there is: 257 pages on both sides, but siw's regions end at 256.
        start = 0 if node.config.provider == "siw" else 4095
        transfer(node, link, flags, [(123, largest)], start=start)


@case(debug=True, seconds=60)
@balanced
def write(node: Node) -> None:
    each_shape(node, RDMA_WRITE)


@case(debug=True, seconds=60)
@balanced
def read(node: Node) -> None:
    each_shape(node, READ)


@case()
@balanced
def over_ipv6_with_unknown_flags(node: Node) -> None:
    link = traffic.establish(node, node.link(addresses.ipv6()))
    for flags in (RDMA_WRITE | RDMA_FENCE, READ):
        transfer(node, link, flags | 1 << 40, [(0, 20000)])


@case()
@balanced
def fenced_read_is_over_when_its_message_arrives(node: Node) -> None:
    link = traffic.establish(node, node.link())
    size = MIB
    buffer = Buffer(size, INITIATOR if node.first else OWNER)
    if node.first:
        Transfer(rdma.take_offer(link), [buffer.span()], READ | RDMA_NOTIFY_ME).send(link, b"done")
        rdma.expect_status(link.sock, 0)
        buffer.expect(rdma.pattern_of(size, OWNER))
    else:
        rdma.offer(link, buffer.span())
        traffic.receive_one(link, b"done")
        buffer.memory[-PAGE:] = bytes(PAGE)


@case(debug=True)
@balanced
def one_status_for_each_that_asks(node: Node) -> None:
    """Reads, writes and plain messages, all in flight together."""
    link = traffic.establish(node, node.link())
    count = node.scaled(120, 24)
    buffer = Buffer(count * PAGE)
    if node.first:
        cookie = rdma.take_offer(link)
        for n in range(count):
            flags = (READ, RDMA_WRITE)[n % 2] | (RDMA_NOTIFY_ME if n % 3 else 0)
            place = n * PAGE, PAGE
            Transfer(cookie, [buffer.span(*place)], flags, n, place).send(link, b"%d" % n)
            traffic.send_one(link, b"plain")
        wanted = [(n, abi.STATUS_SUCCESS) for n in range(count) if n % 3]
        check.equal(sorted(rdma.statuses(link.sock, len(wanted))), wanted)
    else:
        rdma.offer(link, buffer.span())
        for n in range(count):
            traffic.receive_one(link, b"%d" % n)
            traffic.receive_one(link, b"plain")
    node.sync()
    traffic.establish(node, link)
    check.that(not sockets.has_message(link.sock), "there is no further status")


@case()
@balanced
def statuses_come_before_data_and_survive_a_small_buffer(node: Node) -> None:
    link, other = traffic.establish(node, node.link()), node.link()
    buffer = Buffer(PAGE)
    if node.first:
        cookie = rdma.take_offer(link)
        link.sock.recv(1, socket.MSG_PEEK)
        for token in range(3):
            Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME, token).send(link)
    else:
        rdma.offer(link, buffer.span())
        traffic.send_one(link, b"older")
    # By the second reply, all three are complete and acknowledged.
    for _ in range(2):
        traffic.establish(node, other)
    if node.first:
        room_for_one = socket.CMSG_SPACE(16)
        one = rdma.parse_statuses(cmsg.receive(link.sock, room_for_one))
        rest = rdma.parse_statuses(cmsg.receive(link.sock))
        # C keeps them in no particular order.
        check.equal((len(one), sorted(one + rest)), (1, [(0, 0), (1, 0), (2, 0)]))
        traffic.receive_one(link, b"older")


@case(debug=True)
@balanced
def silent_write_sends_no_message(node: Node) -> None:
    link = traffic.establish(node, node.link())
    buffer = Buffer(PAGE, INITIATOR if node.first else OWNER)
    if node.first:
        cookie = rdma.take_offer(link)
        Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_SILENT).send(link)
        traffic.send_one(link, b"first to arrive")
        Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_SILENT).send(link, b"has a payload")
        Transfer(cookie, [buffer.span()], RDMA_WRITE).send(link)
    else:
        rdma.offer(link, buffer.span())
        traffic.receive_one(link, b"first to arrive")
        buffer.expect(rdma.pattern_of(PAGE, INITIATOR))
        traffic.receive_one(link, b"has a payload")
        traffic.receive_one(link, b"")
    traffic.establish(node, link)


@case(differences.PROMPT_SILENT_STATUS, debug=True)
@balanced
def silent_status_needs_no_later_traffic(node: Node) -> None:
    link = traffic.establish(node, node.link())
    buffer = Buffer(PAGE)
    if node.first:
        cookie = rdma.take_offer(link)
        for flags in (RDMA_WRITE, RDMA_READ):
            Transfer(cookie, [buffer.span()], flags | RDMA_SILENT | RDMA_NOTIFY_ME).send(link)
            rdma.expect_status(link.sock, 0)
    else:
        rdma.offer(link, buffer.span())
    traffic.establish(node, link)


@case(local=True)
@balanced
def within_one_host(node: Node) -> None:
    for hosts in ((node.host, node.host), (addresses.fresh(), addresses.fresh())):
        near, far = node.local_links(*hosts)
        for sender, receiver in ((near, far), (far, near)):
            traffic.send_one(sender, b"hello")
            traffic.receive_one(receiver, b"hello")
        region, source = Buffer(20000, OWNER), Buffer(20000, INITIATOR)
        rdma.offer(far, region.span())
        Transfer(rdma.take_offer(near), [source.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(near)
        rdma.expect_status(near.sock, 0)
        traffic.receive_one(far, b"")
        region.expect(source.memory[:])
