# SPDX-License-Identifier: GPL-2.0
"""The kernel's own siw goes on answering a read of a freed region, so the pages must outlast it.

No case runs on the debug kernel, where that siw would make lockdep warn and turn itself off.
"""

import socket

from faults import rogue, stuck_read
from lib import check, info, memory, module, rdma, stock_siw, traffic
from lib.abi import MIB
from lib.case import case
from lib.config import in_lab, native, siw
from lib.node import Node

PATTERN = 1
# The module's limit on freed pages that a connection may hold back.
HELD_MIB = 64
SLACK = 16 * MIB


def use_stock_siw(node: Node) -> None:
    if node.first:
        stock_siw.load()
    node.sync()


def free_regions(sock: socket.socket, count: int) -> None:
    for _ in range(count):
        buffer = rdma.Buffer(MIB)
        rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))


def unmap_under_a_read(node: Node) -> socket.socket:
    buffer = rdma.Buffer(stuck_read.SIZE, PATTERN)
    sock = stuck_read.free_under_it(node, buffer)
    buffer.memory.close()
    return sock


@case(native, siw, in_lab, seconds=80)
def a_read_under_way_sees_no_other_memory(node: Node) -> None:
    rogue.take_over(node)
    use_stock_siw(node)
    if node.first:
        unmap_under_a_read(node)
        # These get the pages, if they were freed.
        others = [rdma.Buffer(MIB, PATTERN + 1) for _ in range(16)]
        node.tell()
        node.hear()
        del others
        return
    with stuck_read.started(node) as endpoint:
        expected = rdma.pattern_of(stuck_read.SIZE, PATTERN)
        check.same_bytes(stuck_read.finish(endpoint), expected, "what was read")
        node.tell()


@case(native, siw, in_lab, seconds=80)
def a_stuck_reader_is_dropped_at_the_limit(node: Node) -> None:
    rogue.take_over(node)
    use_stock_siw(node)
    if not node.first:
        with stuck_read.started(node):
            return
    sock = unmap_under_a_read(node)
    level, counters = memory.kernel_bytes(), info.Counters()
    free_regions(sock, HELD_MIB + 1)
    counters.wait_for("conn_reset")
    memory.wait_until_below(level + SLACK)
    node.tell()


@case(native, siw, in_lab, seconds=80)
def idle_connections_hold_nothing_back(node: Node) -> None:
    module.restart_both(node)
    use_stock_siw(node)
    link = traffic.establish(node, node.link())
    level = memory.kernel_bytes()
    if node.first:
        free_regions(link.sock, HELD_MIB - SLACK // MIB)
        memory.wait_until_below(level + SLACK)
    node.sync()
    if not node.first:
        node.close_sockets()
        module.unload()
