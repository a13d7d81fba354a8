# SPDX-License-Identifier: GPL-2.0
"""What a cookie opens, to whom, and how hard it is to guess."""

import ctypes
import functools
import mmap
import operator
import socket

from conformance.namespaces import HOSTS, delete_devices, join, namespaces
from conformance.pins import balanced
from lib import abi, addresses, check, lab, raw, rdma, require, traffic
from lib.abi import OWN_PAGE, PAGE, RDMA_NOTIFY_ME, RDMA_READ, RDMA_READ_ONLY, RDMA_WRITE
from lib.case import case
from lib.config import native, rxe, with_rust
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

OWNER, INITIATOR = 1, 2
VLAN_HOST = "203.0.113.1"
# The address but for its top bit and its offset in the page, and the low byte of the key.
RANDOM_BITS = (2**31 - OWN_PAGE) << 32 | 0xFF


@case(native, local=True)
@balanced
def cookies_are_random(node: Node) -> None:
    """A sound module fails this less than once in 10^17 runs."""
    sock, buffer = node.bind(), Buffer(OWN_PAGE)
    cookies = []
    for _ in range(64):
        cookies.append(rdma.get_mr(sock, buffer.span(100)))
        rdma.free_mr(sock, cookies[-1])
    varied = functools.reduce(operator.or_, (cookie ^ cookies[0] for cookie in cookies))
    check.equal(hex(varied & RANDOM_BITS), hex(RANDOM_BITS), "bits that varied")
    check.equal({cookie >> 32 & OWN_PAGE - 1 for cookie in cookies}, {100}, "offsets in the page")


@case(with_rust, debug=True)
@balanced
def read_only_mapping_can_be_lent_for_reading(node: Node) -> None:
    link = traffic.establish(node, node.link())
    buffer = Buffer(3 * PAGE, OWNER)
    if not node.acts:
        for cookie in [rdma.take_offer(link), *node.hear()]:
            buffer.fill(b"\0")
            Transfer(cookie, [buffer.span()], RDMA_READ | RDMA_NOTIFY_ME).send(link)
            rdma.expect_status(link.sock, 0)
            buffer.expect(rdma.pattern_of(buffer.size, OWNER))
        return
    address, size = ctypes.c_void_p(buffer.address), ctypes.c_size_t(buffer.size)
    raw.call("mprotect", address, size, mmap.PROT_READ)
    rdma.offer(link, buffer.span(), RDMA_READ_ONLY)
    destinations = b"", raw.sockaddr(*link.peer)
    node.tell([rdma.get_mr(link.sock, buffer.span(), to, RDMA_READ_ONLY) for to in destinations])


def write_within(sock: socket.socket, cookie: int, status: int) -> None:
    """Over the connection from the socket's address to itself."""
    source = Buffer(PAGE, INITIATOR)
    request = Transfer(cookie, [source.span()], RDMA_WRITE | RDMA_NOTIFY_ME)
    request.send(Link(sock, (sock.getsockname()[0], 9)))
    rdma.expect_status(sock, 0, status)


@case(native, rxe, local=True, seconds=60)
@balanced
def cookie_is_void_in_another_namespace(node: Node) -> None:
    """Both namespaces use one device, the second through a VLAN on the first one's link."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        with spaces[0]:
            added = lab.succeeds(f"ip link add vlan link v0 netns {spaces[1].path} type vlan id 5")
            require.that(added, "VLANs")
            owner = node.bind(HOSTS[0])
        with spaces[1]:
            lab.run(f"ip addr add {VLAN_HOST}/24 dev vlan")
            lab.run("ip link set vlan up")
            addresses.wait_until_usable(VLAN_HOST)
            stranger = node.bind(VLAN_HOST)
        for sock, other in ((owner, stranger), (stranger, owner)):
            region = Buffer(PAGE, OWNER)
            cookie = rdma.get_mr(sock, region.span())
            write_within(other, cookie, abi.STATUS_REMOTE_ERROR)
            region.expect(rdma.pattern_of(PAGE, OWNER))
            write_within(sock, cookie, abi.STATUS_SUCCESS)
            region.expect(rdma.pattern_of(PAGE, INITIATOR))
        delete_devices(spaces)
