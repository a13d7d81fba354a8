# SPDX-License-Identifier: GPL-2.0
"""RDMA calls that are refused at once, and pin nothing."""

import ctypes
import mmap
import socket
from errno import EAGAIN, EFAULT, EINVAL, EMSGSIZE, ENOTCONN, EOPNOTSUPP

from conformance.pins import balanced, wait_until_unpinned
from lib import abi, check, cmsg, device, memory, raw, rdma, require, traffic
from lib.abi import MIB, OWN_PAGE, PAGE, RDMA_READ, RDMA_WRITE, SOL_RDS
from lib.adapter import with_atomics
from lib.case import case
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node
from lib.rdma import Buffer, Span, Transfer

COOKIE = 0x1234
PROT_NONE = 0


def live_link(node: Node) -> Link:
    """To the peer's module, which drops whatever might get through."""
    sock = node.bind()
    traffic.ping(sock, node.peer_host)
    return Link(sock, (node.peer_host, 9))


def protect_last_page(buffer: Buffer, protection: int) -> Span:
    last = ctypes.c_void_p(buffer.address + buffer.size - OWN_PAGE)
    raw.call("mprotect", last, ctypes.c_size_t(OWN_PAGE), protection)
    return buffer.span()


@case(local=True, debug=True)
@balanced
def bad_regions(node: Node) -> None:
    link = live_link(node)
    large, holed, read_only = Buffer(MIB + 2 * OWN_PAGE), Buffer(4 * OWN_PAGE), Buffer(4 * OWN_PAGE)
    for span, code, what in (
        (large.span(0, 0), EINVAL, "empty"),
        ((2**64 - OWN_PAGE, 2 * OWN_PAGE), EINVAL, "wrapping"),
        (large.span(), EMSGSIZE, "two pages over the largest"),
        ((raw.BAD_ADDRESS, 8), EFAULT, "unmapped"),
        (protect_last_page(holed, PROT_NONE), EFAULT, "partly inaccessible"),
        (protect_last_page(read_only, mmap.PROT_READ), EFAULT, "partly read-only"),
    ):
        with check.fails(code, f"RDMA_MAP, {what}"):
            rdma.offer(link, span)
        with check.fails(code, f"RDS_GET_MR, {what}"):
            rdma.get_mr(link.sock, span)
    with check.fails(EFAULT, "nowhere to store the cookie"):
        cmsg.send(link, [rdma.map_request(large.span(0, OWN_PAGE), 0, raw.BAD_ADDRESS)])


@case(local=True, debug=True)
@balanced
def bad_transfers(node: Node) -> None:
    link = live_link(node)
    large, holed, read_only = Buffer(MIB + OWN_PAGE), Buffer(4 * OWN_PAGE), Buffer(4 * OWN_PAGE)
    good = large.span(0, OWN_PAGE)
    for spans, flags, code, what in (
        ([], RDMA_WRITE, EINVAL, "no pieces"),
        ([good, large.span(0, 0)], RDMA_WRITE, EINVAL, "an empty piece"),
        ([large.span(0, 1)] * 1025, RDMA_WRITE, EMSGSIZE, "too many pieces"),
        ([large.span(0, MIB + 1)], RDMA_WRITE, EMSGSIZE, "too long"),
        ([(2**64 - 8, 16)], RDMA_WRITE, EINVAL, "wrapping"),
        ([good, (raw.BAD_ADDRESS, 8)], RDMA_WRITE, EFAULT, "unmapped"),
        ([good, protect_last_page(holed, PROT_NONE)], RDMA_WRITE, EFAULT, "partly inaccessible"),
        ([protect_last_page(read_only, mmap.PROT_READ)], RDMA_READ, EFAULT, "a read-only sink"),
    ):
        with check.fails(code, what):
            Transfer(COOKIE, spans, flags).send(link)
    with check.fails(EINVAL, "longer than the remote side"):
        Transfer(COOKIE, [good], RDMA_WRITE, remote=(0, OWN_PAGE - 1)).send(link)
    with check.fails(EFAULT, "an unreadable vector"):
        cmsg.send(link, [cmsg.words(abi.CMSG_RDMA_ARGS, COOKIE, 0, 8, raw.BAD_ADDRESS, 1, 0, 0)])


@case(local=True, debug=True)
@balanced
def bad_combinations(node: Node) -> None:
    link, buffer = live_link(node), Buffer(PAGE)
    transfer = Transfer(COOKIE, [buffer.span()], RDMA_WRITE)
    region = rdma.map_request(buffer.span())
    known = cmsg.words(abi.CMSG_RDMA_DEST, rdma.offer(link, buffer.span()))
    for first, second in (
        (transfer.cmsg, transfer.cmsg),
        (transfer.cmsg, region),
        (known, transfer.cmsg),
        (region, region),
        (region, known),
        (known, known),
    ):
        with check.fails(EINVAL, f"types {first[1]} and {second[1]}"):
            cmsg.send(link, [first, second])
    for level, kind, data in (transfer.cmsg, region, known):
        with check.fails(EINVAL, f"type {kind}, too short"):
            cmsg.send(link, [(level, kind, data[:-1])])
    with check.fails(EINVAL, "an unknown cookie"):
        cmsg.send(link, [cmsg.words(abi.CMSG_RDMA_DEST, COOKIE)])


@case(local=True, debug=True)
@balanced
def failed_send_undoes_its_region(node: Node) -> None:
    link, buffer = Link(node.bind(sndbuf=PAGE), (ABSENT, 4000)), Buffer(PAGE)
    traffic.send_one(link, bytes(PAGE))
    level, cookie = memory.pinned_pages(), ctypes.c_uint64()
    request = rdma.map_request(buffer.span(), 0, ctypes.addressof(cookie))
    with check.fails(EAGAIN):
        cmsg.send(link, [request], b"no room", socket.MSG_DONTWAIT)
    wait_until_unpinned(node, level)


@case(local=True)
@balanced
def option_lengths_and_socket_state(node: Node) -> None:
    sock, buffer = node.bind(), Buffer(PAGE)
    for option, length in (
        (abi.RDS_GET_MR, 32),
        (abi.RDS_GET_MR_FOR_DEST, 160),
        (abi.RDS_FREE_MR, 16),
    ):
        for wrong in (length - 1, length + 1):
            with check.fails(EINVAL, f"option {option} with {wrong} bytes"):
                sock.setsockopt(SOL_RDS, option, bytes(wrong))
        with check.fails(EFAULT, option):
            raw.call("setsockopt", sock, SOL_RDS, option, raw.BAD_POINTER, length)
    rdma.free_mr(sock, 0)
    with check.fails(EINVAL, "an unknown cookie"):
        rdma.free_mr(sock, COOKIE)
    with check.fails(EINVAL, "flushing when unbound"):
        rdma.free_mr(node.unbound(), 0)
    with check.fails(ENOTCONN):
        rdma.get_mr(node.unbound(), buffer.span())


@case(local=True)
@balanced
def loopback_has_no_rdma(node: Node) -> None:
    link, buffer = node.local_links(LOOPBACK)[0], Buffer(PAGE)
    with check.fails(EOPNOTSUPP):
        rdma.offer(link, buffer.span())
    with check.fails(EOPNOTSUPP):
        rdma.get_mr(link.sock, buffer.span())
    with check.fails(EOPNOTSUPP):
        Transfer(COOKIE, [buffer.span()], RDMA_WRITE).send(link)
    with check.fails(EOPNOTSUPP):
        cmsg.send(link, [rdma.atomic(abi.CMSG_ATOMIC_FADD, COOKIE, buffer.address, 0, [1])])
    with check.fails(EINVAL, "flushing"):
        rdma.free_mr(link.sock, 0)


@case(with_atomics, local=True, debug=True)
@balanced
def bad_atomics(node: Node) -> None:
    require.that(device.has_atomics(), "a device with atomics")
    link, buffer = live_link(node), Buffer(PAGE)
    for kind in (abi.CMSG_ATOMIC_FADD, abi.CMSG_ATOMIC_CSWP):
        for result, what in ((buffer.address + 4, "misaligned"), (raw.BAD_ADDRESS, "unmapped")):
            with check.fails(EFAULT, what):
                cmsg.send(link, [rdma.atomic(kind, COOKIE, result, 0, [1])])
        good = rdma.atomic(kind, COOKIE, buffer.address, 0, [1])
        for control in (
            [(SOL_RDS, kind, good[2][:-1])],
            [good, good],
            [good, rdma.map_request(buffer.span())],
        ):
            with check.fails(EINVAL, f"{len(control)} control messages"):
                cmsg.send(link, control)
