# SPDX-License-Identifier: GPL-2.0
"""Registering and freeing regions, and what that does to pinned pages."""

import itertools
import os
import resource
import signal
import struct
from errno import EINVAL, EPERM

from conformance import differences
from conformance.pins import balanced, wait_until_unpinned
from lib import abi, check, cmsg, info, lab, memory, raw, rdma, traffic
from lib.abi import KIB, MIB, OWN_PAGE, PAGE, RDMA_FENCE, RDMA_NOTIFY_ME, RDMA_READ, RDMA_WRITE
from lib.case import case
from lib.config import in_lab, two_kernels
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer


def write_into(link: Link, cookie: int, source: Buffer) -> None:
    Transfer(cookie, [source.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(link, b"written")
    rdma.expect_status(link.sock, 0)


def expect_written(link: Link, region: Buffer) -> None:
    traffic.receive_one(link, b"written")
    region.expect(rdma.pattern_of(region.size, 1))


def own_buffer(node: Node, size: int = 20000) -> Buffer:
    """Pattern 1 on guest 1, which writes, and pattern 2 on guest 2, which owns."""
    return Buffer(size, 1 if node.first else 2)


@case(debug=True)
@balanced
def cookie_travels_and_can_be_sent_again(node: Node) -> None:
    link = traffic.establish(node, node.link())
    buffer = own_buffer(node)
    if node.first:
        cookies = [rdma.take_offer(link), rdma.take_offer(link)]
        check.equal(cookies, [node.hear()] * 2, "cookies")
        write_into(link, cookies[1], buffer)
        return
    cookie = rdma.offer(link, buffer.span())
    again = [cmsg.words(abi.CMSG_RDMA_DEST, cookie)]
    cmsg.send(link, again, b"offer")
    node.tell(cookie)
    with check.fails(EINVAL, "another socket's region"):
        cmsg.send(Link(node.bind(), link.peer), again)
    with check.fails(EINVAL, "another socket's region"):
        rdma.free_mr(node.bind(), cookie)
    expect_written(link, buffer)
    rdma.free_mr(link.sock, cookie)
    with check.fails(EINVAL, "a freed region"):
        rdma.free_mr(link.sock, cookie)
    with check.fails(EINVAL, "a freed region"):
        cmsg.send(link, again)


@case(two_kernels, debug=True)
@balanced
def use_once_frees_itself(node: Node) -> None:
    """Each node owns a region in turn, so each reads the header that says it has been used."""
    link, level = traffic.establish(node, node.link()), memory.pinned_pages()
    kinds = abi.RDMA_USE_ONCE, abi.RDMA_USE_ONCE | abi.RDMA_INVALIDATE
    for writing, flags in itertools.product((node.first, not node.first), kinds):
        buffer = Buffer(20000, 1 if writing else 2)
        if writing:
            write_into(link, rdma.take_offer(link), buffer)
        else:
            cookie = rdma.offer(link, buffer.span(), flags)
            expect_written(link, buffer)
            with check.fails(EINVAL, "a used region"):
                rdma.free_mr(link.sock, cookie)
        # The reply acknowledges the offer, which holds the region until then.
        traffic.round_trip(link, asking=writing)
        if not writing:
            wait_until_unpinned(node, level)
        node.sync()


@case()
@balanced
def first_call_to_a_new_peer(node: Node) -> None:
    """rds_rust takes it. C refuses it and starts to connect, and takes it once it is connected."""
    link = node.fresh_link()
    buffer = own_buffer(node)
    if node.first:
        write_into(link, rdma.take_offer(link), buffer)
        return
    refusal = differences.MAP_BEFORE_CONNECTING.here
    with check.fails(refusal, "the first call"):
        rdma.offer(link, buffer.span())
    if refusal:
        check.wait_until(lambda: any(c.up for c in info.connections_between(*link.hosts)))
        rdma.offer(link, buffer.span())
    expect_written(link, buffer)


@case(local=True)
@balanced
def get_mr_on_ordinary_memory(node: Node) -> None:
    sock, buffer = node.bind(), Buffer(PAGE)
    traffic.ping(sock, node.peer_host)
    for destination in (b"", raw.sockaddr(node.peer_host, 4000)):
        with check.fails(differences.GET_MR.here):
            rdma.free_mr(sock, rdma.get_mr(sock, buffer.span(), destination))


@case(differences.GET_MR_TRANSFERS, debug=True)
@balanced
def get_mr_before_any_connection(node: Node) -> None:
    """The cookie travels as plain payload, so the module never sees where it goes."""
    for for_destination in (False, True):
        link, buffer = node.fresh_link(), own_buffer(node)
        if node.first:
            write_into(link, struct.unpack("Q", link.sock.recv(8))[0], buffer)
        else:
            destination = raw.sockaddr(*link.peer) if for_destination else b""
            cookie = rdma.get_mr(link.sock, buffer.span(), destination)
            traffic.send_one(link, struct.pack("Q", cookie))
            expect_written(link, buffer)


@case(in_lab, seconds=90)
@balanced
def cycling_holds_no_memory(node: Node) -> None:
    link = traffic.establish(node, node.link())
    buffer, level = Buffer(256 * KIB), memory.pinned_pages()

    def cycle(rounds: int) -> None:
        for n in range(rounds):
            if node.first:
                flags = (RDMA_WRITE, RDMA_READ | RDMA_FENCE)[n % 2] | RDMA_NOTIFY_ME
                Transfer(rdma.take_offer(link), [buffer.span(0, 64)], flags).send(link)
                rdma.expect_status(link.sock, 0)
                traffic.send_one(link, b"next")
            else:
                rdma.offer(link, buffer.span(), abi.RDMA_USE_ONCE | abi.RDMA_INVALIDATE)
                traffic.receive_one(link, b"")
                traffic.receive_one(link, b"next")
        traffic.establish(node, link)
        wait_until_unpinned(node, level)

    cycle(50)
    before = memory.kernel_bytes()
    cycle(300)
    memory.wait_until_below(before + MIB)


@case(two_kernels, debug=True)
@balanced
def killed_process_releases_its_pages(node: Node) -> None:
    """It dies holding regions, and with a transfer that can never be sent."""
    link = traffic.establish(node, node.link())
    level = memory.pinned_pages()
    ready, tell_ready = os.pipe()
    child = os.fork()
    if child == 0:
        own, buffer = Link(node.bind(), link.peer), Buffer(64 * OWN_PAGE)
        for _ in range(4):
            rdma.offer(own, buffer.span())
        Transfer(1, [buffer.span()], RDMA_READ).send(Link(own.sock, (lab.ABSENT, 4000)))
        os.write(tell_ready, b"!")
        signal.pause()
    os.close(tell_ready)
    check.equal(os.read(ready, 1), b"!", "word from the child")
    check.that(memory.pinned_pages() >= level + 4 * 64, "the regions are pinned")
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)


@case(local=True, debug=True)
@balanced
def pins_count_against_memlock(node: Node) -> None:
    link = Link(node.bind(), (node.peer_host, 9))
    buffer, other, level = Buffer(48 * OWN_PAGE), Buffer(48 * OWN_PAGE), memory.pinned_pages()
    hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
    traffic.ping(link.sock, node.peer_host)

    resource.setrlimit(resource.RLIMIT_MEMLOCK, (0, hard))
    with lab.unprivileged(), check.fails(EPERM, "with a limit of 0"):
        rdma.offer(link, buffer.span())
    privileged = rdma.offer(link, buffer.span())
    rdma.free_mr(link.sock, privileged)

    resource.setrlimit(resource.RLIMIT_MEMLOCK, (64 * OWN_PAGE, hard))
    for _ in range(2):
        traffic.ping(link.sock, node.peer_host)
        wait_until_unpinned(node, level)
        with lab.unprivileged():
            cookies = [rdma.offer(link, buffer.span())]
            with check.fails(differences.PIN_PAST_MEMLOCK.here, "past the limit"):
                cookies.append(rdma.offer(link, other.span()))
        for cookie in cookies:
            rdma.free_mr(link.sock, cookie)
