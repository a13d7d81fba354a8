# SPDX-License-Identifier: GPL-2.0
"""What a connection has queued, and an administrator's removal of one whose peer has gone."""

import ipaddress
import socket
import struct
import time
from contextlib import suppress
from errno import EHOSTUNREACH, EINVAL, EISCONN, ENOENT, EPERM
from functools import partial
from typing import NamedTuple

from conformance.pins import balanced
from faults import connections
from faults.connections import Path
from faults.kernel_log import KernelLog
from lib import (
    abi,
    addresses,
    check,
    congestion,
    info,
    lab,
    module,
    orphans,
    rdma,
    require,
    sockets,
    traffic,
    wire,
)
from lib.background import Background
from lib.case import case
from lib.config import any_fabric, native
from lib.config import rdma as over_rdma
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node


class Queue(NamedTuple):
    messages: int
    bytes: int
    oldest_ms: int
    drops: int
    congested_ports: int


def ends(path: Path, transport: int | None = None) -> bytes:
    local, peer = (ipaddress.IPv6Address(f"::ffff:{host}").packed for host in path[:2])
    transport = info.transport_number() if transport is None else transport
    return struct.pack("16s16sBB6x", local, peer, path[2], transport)


def queue(path: Path) -> Queue | None:
    rows = info.records(abi.INFO_QUEUES, "=40s4QI4x")
    return next((Queue(*row[1:]) for row in rows if row[0] == ends(path)), None)


def listed(path: Path) -> Queue:
    found = queue(path)
    if not found:
        raise check.Failure(f"{path} is not listed")
    return found


def remove(argument: bytes) -> None:
    require.network_change("remove a connection")
    with sockets.unbound() as sock:
        sock.setsockopt(abi.SOL_RDS, abi.RDS_CONN_REMOVE, argument)


def to_the_absent(node: Node, host: str, sndbuf: int = abi.MIB) -> Link:
    return Link(node.bind(host, sndbuf=sndbuf), (ABSENT, 4000))


@case(native, any_fabric, local=True, debug=True)
def queue_has_the_age_of_its_oldest_message(node: Node) -> None:
    host = addresses.fresh()
    older, newer = to_the_absent(node, host), to_the_absent(node, host)

    def send(link: Link, sizes: list[int]) -> tuple[float, float]:
        before = time.monotonic()
        for size in sizes:
            traffic.send_one(link, bytes(size))
        return before, time.monotonic()

    def expect(messages: int, size: int, sent: tuple[float, float]) -> None:
        before = time.monotonic()
        with lab.unprivileged():
            found = listed(older.path)
        check.equal(found[:2], (messages, size), "messages and bytes")
        # The module's clock ticks at least a hundred times a second.
        least, most = before - sent[1] - 0.05, time.monotonic() - sent[0] + 0.05
        check.that(least <= found.oldest_ms / 1000 <= most, f"{found} is {least} to {most} s old")

    # Small ones in a row share an entry.
    first = send(older, [10, 20, 30, 40, 5000])
    check.wait_until(lambda: listed(older.path).oldest_ms > 300)
    second = send(newer, [7, 8])
    expect(7, 5115, first)
    sockets.cancel(older.sock, older.peer)
    expect(2, 15, second)
    sockets.cancel(newer.sock, newer.peer)
    check.equal(listed(older.path), Queue(0, 0, 0, 0, 0))


@case(native, any_fabric)
def refuses_what_it_must(node: Node) -> None:
    link = traffic.establish(node, node.fresh_link())
    traffic.ping(node.bind(LOOPBACK), LOOPBACK)
    with lab.unprivileged(), check.fails(EPERM):
        remove(ends(link.path))
    for code, argument in (
        (EISCONN, ends(link.path)),
        (EISCONN, ends((LOOPBACK, LOOPBACK, 0), abi.TRANS_LOOP)),
        (ENOENT, ends((*link.hosts, 77))),
        (ENOENT, ends(link.path, abi.TRANS_GAP)),
        (EINVAL, ends(link.path)[:-1]),
    ):
        with check.fails(code, argument.hex()):
            remove(argument)
    traffic.establish(node, link)
    check.equal(listed(link.path).drops, 0, "drops")


@case(native, any_fabric, local=True, debug=True)
def tells_each_socket_that_loses_messages(node: Node) -> None:
    host, log, counters = addresses.fresh(), KernelLog(), info.Counters()
    full, other, closed, spared = (to_the_absent(node, host, 64 * abi.KIB) for _ in range(4))
    path, name = full.path, closed.sock.getsockname()
    # They take so many steps to drop that the waiting sender wakes before the last.
    for index in range(1024):
        traffic.send_one(full, bytes(64))
        traffic.send_one(other if index % 2 else closed, b"small")
    traffic.send_one(spared, b"cancelled")
    sockets.cancel(spared.sock, spared.peer)
    closed.sock.close()

    def wait_for_room() -> None:
        with check.fails(EHOSTUNREACH, "the send that was waiting"):
            traffic.send_one(full, bytes(abi.KIB))

    sender = Background(wait_for_room)
    sender.wait_until_asleep()
    remove(ends(path))
    sender.result()
    check.equal((queue(path), info.connections_between(*path[:2])), (None, []), "what is listed")
    check.that(name not in orphans.listed(), "the orphan has gone")
    errors = [sockets.take_error(link.sock) for link in (full, other, spared)]
    check.equal(errors, ["success", "EHOSTUNREACH", "success"], "pending errors")
    check.that(not any(sockets.has_unacknowledged(each.sock) for each in (full, other)), "none")
    check.equal((counters["conn_removed"], counters["send_drop_removed"]), (1, 2048), "counts")
    line = f"{connections.name(path)}: removed on request, with 2048 unacknowledged messages"
    check.that(log.lines_with(line), f"the log has {line!r}")
    with check.fails(ENOENT, "a second removal"):
        remove(ends(path))
    for link in (other, full):
        traffic.send_one(link, b"makes it anew")
    check.equal(listed(path)[:2], (2, 26), "messages and bytes of the new connection")


@case(native, over_rdma, any_fabric, local=True, debug=True)
@balanced
def ends_the_operations(node: Node) -> None:
    link, buffer = to_the_absent(node, addresses.fresh()), rdma.Buffer(abi.PAGE)
    rdma.Transfer(1, [buffer.span()], abi.RDMA_READ | abi.RDMA_NOTIFY_ME, 7).send(link)
    remove(ends(link.path))
    check.equal(sockets.take_error(link.sock), "EHOSTUNREACH", "the pending error")
    rdma.expect_status(link.sock, 7, abi.STATUS_DROPPED)


@case(native, debug=True, seconds=60)
def peer_may_come_back_after_all(node: Node) -> None:
    """Its port was congested, and it resends a message whose acknowledgement it has missed."""
    host = addresses.fresh()
    link = traffic.establish(node, node.link(host))
    stuck = node.link(host, rcvbuf=congestion.LIMIT)
    if not node.first:
        node.hear()
        wire.wait_until_mute(node.peer_host)
        traffic.send_one(link, b"once")
        node.hear()
        traffic.send_one(link, b"next")
        traffic.receive_one(link, b"anew")
        return
    congestion.fill(stuck)
    check.wait_until(lambda: not sockets.has_unacknowledged(stuck.sock))
    check.equal(listed(link.path).congested_ports, 1, "the peer's congested ports")

    def wait_for_the_port() -> None:
        with check.fails(EHOSTUNREACH, "the send that was waiting"):
            traffic.send_one(stuck, b"never sent")

    sender = Background(wait_for_the_port)
    sender.wait_until_asleep()
    node.tell()
    with wire.cut():
        link.sock.recv(1, socket.MSG_PEEK)
        module.reset(*link.hosts)
        remove(ends(link.path))
        sender.result()
    node.tell()
    traffic.receive_one(link, b"once")
    traffic.receive_one(link, b"next")
    traffic.send_one(link, b"anew")
    # The new connection hears of the port again.
    check.wait_until(lambda: listed(link.path).congested_ports == 1)


def send_through_removals(link: Link, count: int) -> int:
    """Returns how many messages were accepted."""
    results = [traffic.try_send(link, bytes(index % 2 * 3000)) for index in range(count)]
    check.equal(set(results) - {0, EHOSTUNREACH}, set(), "other errors")
    return results.count(0)


@case(native, any_fabric, local=True, debug=True)
def amid_sends_every_message_is_accounted_for(node: Node) -> None:
    host, counters = addresses.fresh(), info.Counters()
    links = [to_the_absent(node, host, 16 * abi.MIB) for _ in range(2)]
    count = node.scaled(3000, 500)
    senders = [Background(partial(send_through_removals, link, count)) for link in links]
    while not all(sender.done for sender in senders):
        with suppress(FileNotFoundError):
            remove(ends(links[0].path))
    left = queue(links[0].path)
    check.that(counters["conn_removed"] > 1, "removals came between the sends")
    accounted = counters["send_drop_removed"] + (left.messages if left else 0)
    check.equal(accounted, sum(sender.result() for sender in senders), "dropped and queued")
    for link in links:
        sockets.cancel(link.sock, link.peer)
        check.that(not sockets.has_unacknowledged(link.sock), "a cancel finds the rest")
