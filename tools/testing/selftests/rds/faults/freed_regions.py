# SPDX-License-Identifier: GPL-2.0
"""siw goes on answering a read after its region is freed, so the pages must outlast the read."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from faults import rogue
from faults.fabric import iwarp
from faults.failure_modes import PATIENCE_MS
from faults.rogue import Rogue
from lib import check, info, memory, rdma, sysctl, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import in_lab, native, siw
from lib.node import Node

PATTERN = 1
# The module's limit on freed pages that a connection may hold back.
HELD_MIB = 64
SLACK = 16 * MIB


def free_regions(sock: socket.socket, count: int) -> None:
    for _ in range(count):
        buffer = rdma.Buffer(MIB)
        rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))


def free_under_a_read(node: Node) -> socket.socket:
    """Guest 1's half of `stuck_read`."""
    sysctl.put("peer_timeout_ms", PATIENCE_MS)
    rogue.expect_connection(node, 0)
    sock, buffer = node.bind(), rdma.Buffer(MIB, PATTERN)
    cookie = rdma.get_mr(sock, buffer.span())
    node.tell(cookie)
    node.hear()
    rdma.free_mr(sock, cookie)
    buffer.memory.close()
    return sock


@contextmanager
def stuck_read(node: Node) -> Iterator[iwarp.Endpoint]:
    """Asks for more than TCP can buffer, and leaves it there until guest 1 has had its turn."""
    with Rogue.connected(node, 0) as peer:
        peer.greet(grant=8)
        endpoint = peer.endpoint
        assert isinstance(endpoint, iwarp.Endpoint)
        endpoint.start_read(node.hear(), MIB)
        check.wait_until(lambda: endpoint.has_waiting(8 * KIB))
        node.tell()
        node.hear()
        yield endpoint


@case(native, siw)
def a_read_under_way_sees_no_other_memory(node: Node) -> None:
    rogue.take_over(node)
    if node.first:
        free_under_a_read(node)
        # These get the pages, if they were freed.
        others = [rdma.Buffer(MIB, PATTERN + 1) for _ in range(16)]
        node.tell()
        node.hear()
        del others
        return
    with stuck_read(node) as endpoint:
        while len(endpoint.read_data) < MIB and not endpoint.has_ended():
            endpoint.try_receive()
        check.same_bytes(endpoint.read_data, rdma.pattern_of(MIB, PATTERN), "what was read")
        node.tell()


@case(native, siw, in_lab, debug=True)
def a_stuck_reader_is_dropped_at_the_limit(node: Node) -> None:
    rogue.take_over(node)
    if not node.first:
        with stuck_read(node):
            return
    sock = free_under_a_read(node)
    level, counters = memory.kernel_bytes(), info.Counters()
    free_regions(sock, HELD_MIB + 1)
    counters.wait_for("conn_reset")
    memory.wait_until_below(level + SLACK)
    node.tell()


@case(native, siw, in_lab)
def idle_connections_hold_nothing_back(node: Node) -> None:
    link = traffic.establish(node, node.link())
    level = memory.kernel_bytes()
    free_regions(link.sock, HELD_MIB - SLACK // MIB)
    memory.wait_until_below(level + SLACK)
