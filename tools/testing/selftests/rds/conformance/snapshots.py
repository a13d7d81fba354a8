# SPDX-License-Identifier: GPL-2.0
"""The RDS_INFO_* snapshots, as rds-info reads them."""

import ctypes
import os
import socket
from errno import EFAULT, ENOPROTOOPT, ENOSPC

from conformance import differences
from lib import abi, addresses, check, info, lab, queues, raw, traffic, wire
from lib.case import case
from lib.config import native, tcp, two_kernels
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node

RECORD_SIZES = {
    abi.INFO_COUNTERS: 40,
    abi.INFO_CONNECTIONS: 42,
    abi.INFO_SEND_MESSAGES: 26,
    abi.INFO_RETRANS_MESSAGES: 26,
    abi.INFO_RECV_MESSAGES: 26,
    abi.INFO_SOCKETS: 28,
    abi.INFO_IB_CONNECTIONS: 68,
    abi.INFO6_CONNECTIONS: 65,
    abi.INFO6_SEND_MESSAGES: 50,
    abi.INFO6_RETRANS_MESSAGES: 50,
    abi.INFO6_RECV_MESSAGES: 50,
    abi.INFO6_SOCKETS: 52,
    abi.INFO6_IB_CONNECTIONS: 92,
}
TCP_RECORD_SIZES = {abi.INFO_TCP_SOCKETS: 41, abi.INFO6_TCP_SOCKETS: 64}
# Retired, never implemented, and past the last.
MISSING = (10002, 10009, 10010, 10018)


@case(local=True, debug=True)
def record_sizes(node: Node) -> None:
    expected = RECORD_SIZES | (TCP_RECORD_SIZES if lab.over_tcp() else {})
    for option in (abi.INFO_SOCKETS, abi.INFO6_SOCKETS):
        expected[option] += differences.SOCKET_RECORD_TAIL.here
    if lab.over_tcp() and not node.rust:
        del expected[abi.INFO_IB_CONNECTIONS], expected[abi.INFO6_IB_CONNECTIONS]
    with lab.unprivileged():
        sizes = {option: info.snapshot(option)[0] for option in expected}
    check.equal(sizes, expected)
    for option in {*MISSING, *TCP_RECORD_SIZES} - set(expected):
        with check.fails(ENOPROTOOPT, option):
            info.snapshot(option)


@case(local=True, debug=True)
def short_buffer_is_told_the_need(node: Node) -> None:
    sock = node.unbound()
    need = len(info.snapshot(abi.INFO_COUNTERS)[1])
    buffer = ctypes.create_string_buffer(b"\xff" * (need + 8), need + 8)

    def query(pointer: object, size: int, code: int) -> int:
        length = ctypes.c_uint(size)
        with check.fails(code, f"a buffer of {size} bytes"):
            raw.call(
                "getsockopt", sock, abi.SOL_RDS, abi.INFO_COUNTERS, pointer, ctypes.byref(length)
            )
        return length.value

    for size, code in ((0, ENOSPC), (need - 1, ENOSPC), (need, 0), (need + 8, 0)):
        check.equal(query(buffer, size, code), need, "length returned")
        check.equal(buffer.raw[min(size, need) :].strip(b"\xff"), b"", "bytes past the end")
    query(raw.BAD_POINTER, need, EFAULT)


@case(two_kernels)
def counters_count_messages(node: Node) -> None:
    link = traffic.establish(node, node.link())
    names = info.counters()
    check.equal(40 * len(names), len(info.snapshot(abi.INFO_COUNTERS)[1]), "bytes of unique names")
    counters = info.Counters()
    for _ in range(10):
        traffic.round_trip(link, node.first)
    check.equal((counters["send_queued"], counters["recv_delivered"]), (10, 10))
    check.equal(list(info.counters()), list(names), "the set of counters")


@case()
def connections(node: Node) -> None:
    link = node.fresh_link()
    traffic.one_way(node, link, [10] * 4, node.first)
    traffic.one_way(node, link, [10] * 2, not node.first)
    local, remote = link.hosts
    for prefix in ("", "::ffff:"):
        (found,) = info.connections_between(prefix + local, prefix + remote)
        check.equal((found.transport, found.up), (info.transport_name(), True))
        # Over TCP, C numbers its probes too, and each lane apart.
        if native(node.config) or not tcp(node.config):
            check.equal((found.next_tx, found.next_rx), (6, 4) if node.first else (4, 6))


@case(local=True)
def loopback_and_unreachable_connections(node: Node) -> None:
    traffic.ping(node.bind(LOOPBACK), LOOPBACK)
    found = info.connections_between(LOOPBACK, LOOPBACK)
    check.equal([(c.transport, c.up) for c in found], [("loopback", True)])
    node.bind().sendto(b"unsent", (ABSENT, 4000))
    check.equal([c.up for c in info.connections_between(node.host, ABSENT)], [False])


@case()
def rdma_connections(node: Node) -> None:
    for host, option, width in (
        (node.host, abi.INFO_IB_CONNECTIONS, 4),
        (addresses.ipv6(), abi.INFO6_IB_CONNECTIONS, 16),
    ):
        link = traffic.establish(node, node.link(host))
        rows = info.records(option, f"{width}s{width}s16s16s5IBBI")
        (row,) = [
            row for row in rows if tuple(map(info.host_name, row[:2])) == link.hosts and not row[9]
        ]
        source_gid, _, send_ring, receive_ring, send_sge = row[2:7]
        check.that(any(source_gid), "the source GID is filled in")
        check.that(send_ring and receive_ring and send_sge, f"the sizes are filled in: {row}")
        node.sync()


@case(local=True, debug=True)
def sockets_with_their_limits(node: Node) -> None:
    bound, unbound = node.bind(port=4000, sndbuf=30000, rcvbuf=50000), node.unbound()
    bound.connect((node.peer_host, 4001))
    inode, unbound_inode = (os.fstat(sock.fileno()).st_ino for sock in (bound, unbound))
    for option, prefix in ((abi.INFO_SOCKETS, ""), (abi.INFO6_SOCKETS, "::ffff:")):
        rows = {row[-1]: row[:-1] for row in info.sockets_of(option)}
        sndbuf, local, remote, local_port, remote_port, rcvbuf = rows[inode]
        check.equal((sndbuf, rcvbuf), (30000, 50000))
        check.equal((info.host_name(local), socket.ntohs(local_port)), (prefix + node.host, 4000))
        peer = info.host_name(remote), socket.ntohs(remote_port)
        check.equal(peer, (prefix + node.peer_host, 4001))
        check.equal(unbound_inode in rows, bool(prefix), "an unbound socket is listed")


def expect_entry(found: list[queues.Queued], link: Link, option: int) -> None:
    prefix = "::ffff:" if option >= abi.INFO6_CONNECTIONS else ""
    ends = [(prefix + host, port) for host, port in (link.sock.getsockname(), link.peer)]
    sending = option in (abi.INFO_SEND_MESSAGES, abi.INFO_RETRANS_MESSAGES)
    if sending and differences.ZERO_ADDRESSES_IN_SEND_SNAPSHOTS.here:
        ends = [("0.0.0.0", port) for _, port in ends]
    check.equal([(it.length, it.local, it.remote) for it in found], [(1000, *ends)], "queue")
    check.that(found[0].sequence > 0, "the message has a sequence number")


@case(local=True, debug=True)
def unsent_and_unread_messages(node: Node) -> None:
    unsent = Link(node.bind(), (ABSENT, 4000))
    traffic.send_one(unsent, bytes(1000))
    for option in (abi.INFO_SEND_MESSAGES, abi.INFO6_SEND_MESSAGES):
        expect_entry(queues.of(unsent.sock, option), unsent, option)

    near, far = node.local_links(node.host)
    traffic.send_one(near, bytes(1000))
    far.sock.recv(1, socket.MSG_PEEK)
    for option in (abi.INFO_RECV_MESSAGES, abi.INFO6_RECV_MESSAGES):
        expect_entry(queues.of(far.sock, option), far, option)
    traffic.receive_one(far, bytes(1000))
    check.equal(queues.of(far.sock, abi.INFO_RECV_MESSAGES), [])


def catch_unacknowledged(node: Node, option: int) -> bool:
    """False if the acknowledgement came before the snapshot was taken."""
    link = Link(node.bind(), (node.peer_host, 9))
    traffic.send_one(link, bytes(1000))
    check.wait_until(lambda: not queues.of(link.sock, abi.INFO_SEND_MESSAGES))
    if found := queues.of(link.sock, option):
        expect_entry(found, link, option)
    # The reply carries the acknowledgement.
    traffic.ping(node.bind(), node.peer_host)
    check.wait_until(lambda: not queues.of(link.sock, option))
    return bool(found)


@case(local=True)
def unacknowledged_messages(node: Node) -> None:
    traffic.ping(node.bind(), node.peer_host)
    with wire.delayed(200):
        for option in (abi.INFO_RETRANS_MESSAGES, abi.INFO6_RETRANS_MESSAGES):
            caught = any(catch_unacknowledged(node, option) for _ in range(10))
            check.that(caught, f"snapshot {option} shows a message on the wire")
