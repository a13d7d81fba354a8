# SPDX-License-Identifier: GPL-2.0
"""An iWARP peer that reads a region and leaves the answer in TCP, while the region is freed."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

from faults import rogue
from faults.fabric import iwarp
from faults.failure_modes import PATIENCE_MS
from faults.rogue import Rogue
from lib import check, rdma, sysctl
from lib.abi import KIB, MIB
from lib.node import Node

SIZE = MIB


def free_under_it(node: Node, buffer: rdma.Buffer) -> socket.socket:
    """Guest 1's half. Its turn lasts until it calls `node.tell`."""
    sysctl.put("peer_timeout_ms", PATIENCE_MS)
    rogue.expect_connection(node, 0)
    sock = node.bind()
    cookie = rdma.get_mr(sock, buffer.span())
    node.tell(cookie)
    node.hear()
    rdma.free_mr(sock, cookie)
    return sock


@contextmanager
def started(node: Node) -> Iterator[iwarp.Endpoint]:
    """Asks for more than TCP can buffer, and leaves it there until guest 1 has had its turn."""
    with Rogue.connected(node, 0) as peer:
        peer.greet(grant=8)
        endpoint = peer.endpoint
        assert isinstance(endpoint, iwarp.Endpoint)
        endpoint.start_read(node.hear(), SIZE)
        check.wait_until(lambda: endpoint.has_waiting(8 * KIB))
        node.tell()
        node.hear()
        yield endpoint


def finish(endpoint: iwarp.Endpoint) -> bytes:
    """All that arrives until the read or the connection has ended."""
    while len(endpoint.read_data) < SIZE and not endpoint.has_ended():
        endpoint.try_receive()
    # Each call stops at a frame of the module's, and the answer may be behind those.
    while endpoint.try_receive() is not None:
        pass
    return endpoint.read_data
