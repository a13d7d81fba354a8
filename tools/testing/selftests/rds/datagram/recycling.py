# SPDX-License-Identifier: GPL-2.0
"""Buffers are shared and used again, and no message suffers from that."""

import ctypes
import mmap
import select
from errno import EFAULT

from faults import crowd
from lib import check, device, info, memory, module, raw, sockets, traffic, wire
from lib.abi import KIB, MIB, OWN_PAGE
from lib.case import case
from lib.config import any_fabric, native, rxe, two_kernels, with_rust
from lib.lab import ABSENT
from lib.node import Node


@case(native)
def steady_stream_needs_no_new_receive_buffers(node: Node) -> None:
    link, size = traffic.establish(node, node.link()), 64 * KIB

    def buffers_allocated(count: int) -> int:
        counters = info.Counters()
        for index in range(count):
            traffic.round_trip(link, node.first, traffic.payload(index, size))
        return counters["ib_rx_buffer_alloc"]

    buffers_allocated(10)
    # Each message fills four. A pause of the host can make the link let go of its spares.
    check.that(buffers_allocated(50) < 50, "buffers are used again")


@case(with_rust, debug=True)
def unread_messages_keep_their_bytes_while_others_pass(node: Node) -> None:
    paused, busy = traffic.establish(node, node.link()), node.link()
    sizes = [64, 5000, 20 * KIB, *[200] * 60]
    messages = [traffic.payload(index, size) for index, size in enumerate(sizes)]
    for _ in range(3):
        for message in messages if node.first else ():
            traffic.send_one(paused, message)
        traffic.one_way(node, busy, [40 * KIB] * node.scaled(30, 8), node.first)
    for message in () if node.first else messages * 3:
        traffic.receive_one(paused, message)


@case(native, debug=True, seconds=90)
def device_removal_waits_for_no_reader(node: Node) -> None:
    link, sizes = traffic.establish(node, node.link()), [40 * KIB] * 10
    if not node.acts:
        traffic.send(link, sizes)
        check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
    node.sync()
    if node.acts:
        device.remove()
        check.that(not device.present(), "the device is gone")
        traffic.receive(link, sizes)
        device.add()


@case(native, debug=True)
def cancel_picks_its_port_out_of_a_run(node: Node) -> None:
    """Small messages that wait together share an entry of the queue, whatever their ports."""
    link = node.fresh_links(1)[0]
    count, dropped = 300, (link.peer[0], 9)
    if not node.first:
        traffic.receive(link, [16] * count)
        return
    counters = info.Counters()
    with wire.cut():
        for index in range(count):
            link.sock.sendto(b"cancelled", dropped)
            traffic.send_one(link, traffic.payload(index, 16))
        sockets.cancel(link.sock, dropped)
    traffic.send(link, [])
    check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
    check.equal(counters["send_drop_acked"], count + 1, "messages that were sent")


@case(native, any_fabric, two_kernels)
def messages_that_a_cancel_leaves_keep_no_blocks(node: Node) -> None:
    module.restart_both(node)
    if not node.first:
        return
    sock = node.bind(sndbuf=16 * MIB)
    before = memory.kernel_bytes()
    for _ in range(1000):
        sock.sendto(b"left", (ABSENT, 4001))
        for _ in range(3):
            sock.sendto(bytes(3000), (ABSENT, 4000))
    check.that(memory.kernel_bytes() > before + 8 * MIB, "the queue has grown")
    sockets.cancel(sock, (ABSENT, 4000))
    memory.wait_until_below(before + 2 * MIB)


def before_a_hole(size: int) -> tuple[mmap.mmap, ctypes.c_void_p]:
    """An address that is followed by so many bytes, and then by a page that cannot be touched."""
    pages = mmap.mmap(-1, 2 * OWN_PAGE)
    hole = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + OWN_PAGE
    raw.call("mprotect", ctypes.c_void_p(hole), ctypes.c_size_t(OWN_PAGE), 0)
    return pages, ctypes.c_void_p(hole - size)


@case(native, debug=True)
def small_message_that_faults_halfway_leaves_no_trace(node: Node) -> None:
    link, size = traffic.establish(node, node.link()), ctypes.c_size_t(100)
    _pages, cut_short = before_a_hole(50)
    if node.first:
        name = raw.sockaddr(*link.peer)
        for index in range(3):
            with check.fails(EFAULT):
                raw.call("sendto", link.sock, cut_short, size, 0, name, len(name))
            traffic.send_one(link, traffic.payload(index, 100))
        return
    for index in range(3):
        sockets.wait_for(link.sock, select.POLLIN)
        with check.fails(EFAULT):
            raw.call("recv", link.sock, cut_short, size, 0)
        # A page that has yet to be touched faults too, but can be had.
        fresh = mmap.mmap(-1, OWN_PAGE)
        check.equal(link.sock.recv_into(fresh), 100, "length")
        check.same_bytes(fresh[:100], traffic.payload(index, 100), f"message {index}")


@case(native, two_kernels, rxe, seconds=90)
def idle_connection_holds_128_kib_at_most(node: Node) -> None:
    module.restart_both(node)
    before = memory.kernel_bytes()
    node.sync()
    if node.first:
        crowd.gather(node, [node.peer_host])
    node.finish()
    memory.wait_until_below(before + crowd.TYPES_OF_SERVICE * 128 * KIB)
    module.restart_both(node)


@case(native, two_kernels, rxe, seconds=90)
def idle_connection_gives_back_what_a_load_took(node: Node) -> None:
    count, sizes = 24, [128 * KIB, *[1500] * 40]
    module.restart_both(node)
    links = [traffic.establish(node, node.fresh_links(1)[0]) for _ in range(count)]
    before = memory.kernel_bytes()
    for link in links:
        traffic.both_ways(node, link, sizes)
    # A guest's first load also leaves memory behind that is not the module's.
    memory.wait_until_below(before + 2 * MIB)
