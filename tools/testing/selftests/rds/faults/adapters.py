# SPDX-License-Identifier: GPL-2.0
"""The rules and the faults of real adapters, on the lab's strict adapter.

The lab fails a run in which the module breaks a rule, so these cases need only reach each one.
"""

import fcntl
import mmap
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EBUSY, EINVAL, EIO, EMSGSIZE, EOPNOTSUPP
from functools import partial

from conformance import atomics, transfers
from conformance.pins import balanced
from faults import connections
from lib import abi, adapter, check, cmsg, device, info, memory, module, rdma, sysctl, traffic, wire
from lib.abi import KIB, MIB, PAGE, RDMA_NOTIFY_ME, RDMA_WRITE
from lib.adapter import strict
from lib.case import case
from lib.config import Config, against_c, native, rxe, siw
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

# More than the pool's regions, and more than the keys of one.
REGIONS = 700
LONG_DELAY_MS = 600_000


def with_numa(config: Config) -> bool:
    """Needs a kernel with NUMA."""
    return not config.debug


@contextmanager
def acting_as(node: Node, profile: str, numa_node: int = -1) -> Iterator[None]:
    """Both nodes get a new device, and afterwards one like the first."""

    def replace(name: str, place: int) -> None:
        if not node.alone:
            node.sync()
        device.remove()
        adapter.put("profile", name)
        adapter.put("node", place)
        device.add()
        if not node.alone:
            node.sync()

    replace(profile, numa_node)
    yield
    replace(adapter.at_boot(), -1)


def add_one(node: Node, link: Link, profile: str) -> None:
    """An atomic works, or is refused in the way that the manual gives for the adapter."""
    buffer, cookie = atomics.shared_word(node, link, 100)
    works = profile not in adapter.WITHOUT_ATOMIC_ACCESS
    if node.first:
        masked = rdma.atomic(abi.CMSG_MASKED_ATOMIC_FADD, cookie, buffer.address, 0, [1, 2])
        plain = rdma.atomic(abi.CMSG_ATOMIC_FADD, cookie, buffer.address, atomics.WORD, [1])
        with check.fails(EOPNOTSUPP, f"a masked atomic on {profile}"):
            cmsg.send(link, [masked])
        with check.fails(EOPNOTSUPP if profile in adapter.WITHOUT_ATOMICS else 0, profile):
            cmsg.send(link, [plain], b"added")
            status = abi.STATUS_SUCCESS if works else abi.STATUS_REMOTE_ERROR
            rdma.expect_status(link.sock, 0, status)
    elif works:
        traffic.receive_one(link, b"added")
        check.equal(atomics.word(buffer, atomics.WORD), 101, f"the word on {profile}")
    node.sync()


@case(native, strict, seconds=120)
@balanced
def each_carries_datagrams_and_operations(node: Node) -> None:
    sizes = [*range(0, 320, 7), 4 * KIB, 20 * KIB, 100 * KIB]
    for profile in adapter.PROFILES[node.config.provider]:
        with acting_as(node, profile):
            link = traffic.establish(node, *node.fresh_links(1))
            for size in sizes[:12]:
                traffic.round_trip(link, node.first, traffic.payload(size, size))
            traffic.both_ways(node, link, sizes)
            for flags in (RDMA_WRITE, transfers.READ):
                transfers.transfer(node, link, flags, [(5, 1), (4095, 300 * KIB)], start=2049)
            add_one(node, link, profile)
            check.equal(connections.endings(link.path), [], f"links that ended on {profile}")


@case(native, strict, siw, local=True)
@balanced
def region_past_the_device_limit_is_refused(node: Node) -> None:
    sock, buffer = node.bind(), Buffer(129 * PAGE)
    rdma.free_mr(sock, rdma.get_mr(sock, buffer.span(0, 128 * PAGE)))
    with check.fails(EMSGSIZE, "a region of 129 pages"):
        rdma.get_mr(sock, buffer.span(1, 128 * PAGE))


@case(against_c, strict)
def deepest_send_queue_is_cut_to_what_fits(node: Node) -> None:
    """Only a link that a C peer opens has the whole of max_send_wr."""
    sysctl.size_rings(send_ring=8000)
    link = node.fresh_link()
    traffic.round_trip(link, asking=not node.rust)
    traffic.both_ways(node, link, traffic.mixed_sizes(100, 64 * KIB))


@case(native, strict, debug=True)
@balanced
def region_leaves_the_process_its_own_writes(node: Node) -> None:
    """A bounce buffer holds a copy of whole pages, which must never come back over newer bytes."""
    link = traffic.establish(node, node.link())
    start, length = 1000, 3 * PAGE
    if node.first:
        cookie, source = rdma.take_offer(link), Buffer(length)
        node.hear()
        source.fill(b"w")
        Transfer(cookie, [source.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(link, b"written")
        rdma.expect_status(link.sock, 0)
        return
    buffer = Buffer(4 * PAGE)
    cookie = rdma.offer(link, buffer.span(start, length))
    buffer.memory[:start] = b"<" * start
    buffer.memory[start + length :] = b">" * (PAGE - start)
    node.tell()
    traffic.receive_one(link, b"written")
    buffer.expect(b"<" * start + b"w" * length + b">" * (PAGE - start), "after the write")
    buffer.fill(b"p")
    rdma.free_mr(link.sock, cookie)
    buffer.expect(b"p" * buffer.size, "after freeing")


def firmware_commands() -> int:
    return adapter.get("allocations") + adapter.get("deregistrations")


@case(native, strict, local=True, seconds=120)
@balanced
def keys_do_not_repeat_and_the_pool_spares_the_firmware(node: Node) -> None:
    buffer = Buffer(PAGE)
    for profile in {"rxe": ("bnxt_re", "hns"), "siw": ("cxgb4",)}[node.config.provider]:
        with acting_as(node, profile):
            sock, keys = node.bind(), set()
            rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))
            before = firmware_commands()
            for _ in range(REGIONS):
                cookie = rdma.get_mr(sock, buffer.span())
                rdma.free_mr(sock, cookie)
                keys.add(cookie & 0xFFFFFFFF)
            check.equal(len(keys), REGIONS, f"different keys on {profile}")
            if profile not in adapter.WITHOUT_POOL:
                check.equal(firmware_commands() - before, 0, f"firmware commands on {profile}")


@case(native, strict, local=True, debug=True)
@balanced
def freeing_waits_for_no_new_link(node: Node) -> None:
    """The link that would invalidate the region has ended, and the next is slow to come."""
    sock, buffer, path = node.bind(), Buffer(PAGE), (node.host, node.host, 0)
    cookie = rdma.get_mr(sock, buffer.span())
    adapter.put("create_delay_ms", 2000)
    adapter.put("inject", "port_error")
    check.wait_until(lambda: connections.phases()[path] != "Up")
    endings = connections.endings(path)
    rdma.free_mr(sock, cookie)
    check.that(connections.phases()[path] != "Up", "the link is not back yet")
    check.equal(connections.endings(path), endings, "attempts and links that have ended")
    adapter.put("create_delay_ms", 0)
    rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))


@case(native, strict, debug=True)
@balanced
def freed_region_is_dead_at_once(node: Node) -> None:
    """Each node is the owner in turn, and lends the same memory again under another cookie."""
    for owns in (node.first, not node.first):
        link, buffer = traffic.establish(node, *node.fresh_links(1)), Buffer(PAGE, owns)
        if owns:
            stale = rdma.get_mr(link.sock, buffer.span())
            rdma.free_mr(link.sock, stale)
            later = rdma.get_mr(link.sock, buffer.span())
            # Its address is that of the later region, so only its key can be refused.
            node.tell(later & ~0xFFFFFFFF | stale & 0xFFFFFFFF)
            node.tell(stale)
            node.hear()
            rdma.free_mr(link.sock, later)
            buffer.expect(rdma.pattern_of(PAGE, owns), "the memory")
        else:
            for _ in range(2):
                flags = RDMA_WRITE | RDMA_NOTIFY_ME
                Transfer(node.hear(), [buffer.span()], flags).send(link, b"written")
                rdma.expect_status(link.sock, 0, abi.STATUS_REMOTE_ERROR)
            node.tell()


@case(native, strict, rxe, local=True, debug=True, seconds=60)
@balanced
def failed_deregistration_keeps_the_pages(node: Node) -> None:
    """A file cannot be sealed while anything but its mappings has a reference to a page of it."""

    def lend_and_free(sock: socket.socket) -> int:
        file = os.memfd_create("region", os.MFD_ALLOW_SEALING)
        os.ftruncate(file, PAGE)
        with mmap.mmap(file, PAGE) as mapping:
            cookie = rdma.get_mr(sock, (rdma.address_of(mapping), PAGE))
        adapter.put("failing_deregistrations", 1)
        with check.fails(EIO, "freeing"):
            rdma.free_mr(sock, cookie)
        with check.fails(EINVAL, "freeing again"):
            rdma.free_mr(sock, cookie)
        with check.fails(EBUSY, "sealing pages that the device can reach"):
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        return file

    with acting_as(node, "hns"):
        sock, counters, pinned = node.bind(), info.Counters(), memory.pinned_pages()
        file = lend_and_free(sock)
        check.equal(counters["ib_rdma_mr_free_failed"], 1, "failures counted")
        check.equal(memory.pinned_pages(), pinned, "pages that are charged to the process")
        buffer = Buffer(PAGE)
        rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        file = lend_and_free(sock)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)


@case(native, strict, debug=True, seconds=60)
def each_fault_ends_the_link_at_once(node: Node) -> None:
    """The link is idle, and the adapter flushes nothing, so nothing else would end it."""
    for fault, cause in (
        ("poll", "cannot poll"),
        ("arm", "cannot poll"),
        ("cq_error", "cannot poll"),
        ("port_error", "the port went down"),
        ("device_fatal", "the device failed"),
    ):
        link = traffic.establish(node, *node.fresh_links(1))
        if node.first:
            adapter.put("inject", fault)
            check.wait_until(partial(connections.endings, link.path))
            first = connections.endings(link.path)[-1].partition(": ")[0]
            check.equal(first, cause, f"the cause after {fault}")
        node.sync()
        traffic.both_ways(node, link, traffic.mixed_sizes(20, 64 * KIB))


@case(native, strict, debug=True)
def port_that_comes_up_ends_the_delay(node: Node) -> None:
    (link,) = node.fresh_links(1)
    if not node.first:
        traffic.receive_one(link, b"at last")
        return
    sysctl.put("reconnect_max_delay_ms", LONG_DELAY_MS)
    sysctl.put("reconnect_min_delay_ms", LONG_DELAY_MS)
    with wire.cut():
        traffic.send_one(link, b"at last")
        connections.wait_for_phase(link.path, "Connecting")
        adapter.put("inject", "port_error")
        connections.wait_for_phase(link.path, "Down")
    # The delay has been chosen. The runner could not restore the two in this order.
    sysctl.put("reconnect_min_delay_ms", 1)
    adapter.put("inject", "port_active")
    connections.wait_for_phase(link.path, "Up")


@case(native, strict, rxe)
def slow_peer_is_not_overrun(node: Node) -> None:
    """Its firmware takes longer over a queue pair than a first attempt waits."""
    module.restart_both(node)
    link = node.link()
    if not node.first:
        adapter.put("create_delay_ms", 2000)
    node.sync()
    traffic.establish(node, link)
    if node.first:
        abandoned = connections.endings(link.path).count("the handshake timed out")
        check.that(1 <= abandoned <= 2, f"one or two attempts are given up, not {abandoned}")


@case(native, strict, with_numa)
def memory_and_interrupts_are_near_the_device(node: Node) -> None:
    """The lab gives a guest with a strict adapter a NUMA node for each of its two CPUs."""
    for place in (0, 1):
        with acting_as(node, adapter.at_boot(), place):
            os.sched_setaffinity(0, {1 - place})
            adapter.put("far_buffers", 0)
            adapter.put("vectors", 0)
            node.sync()
            for _ in range(2):
                link = traffic.establish(node, *node.fresh_links(1))
                traffic.both_ways(node, link, [MIB])
            check.equal(adapter.get("far_buffers"), 0, f"receive buffers off node {place}")
            # A driver puts vector 0 on the nearest CPU.
            check.equal(adapter.get("vectors"), 0b1, "the completion vectors in use")
