# SPDX-License-Identifier: GPL-2.0
"""RDMA operations across a change of device. Guest 1 acts on guest 2's memory."""

import struct

from conformance.pins import balanced
from lib import abi, check, cmsg, info, paths, rdma, sockets, traffic
from lib.abi import KIB, RDMA_NOTIFY_ME, RDMA_READ, RDMA_WRITE
from lib.case import case
from lib.config import native, rxe, two_links
from lib.config import rdma as over_rdma
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer
from paths.pair import Pair

_SIZE = 48 * KIB
_COUNT = 20


class _Region:
    """Guest 2 lends it. Both guests make each call."""

    def __init__(self, node: Node, link: Link, size: int = _SIZE) -> None:
        self._node, self._link, self._writes = node, link, 0
        self.buffer = Buffer(size)
        self.cookie = rdma.take_offer(link) if node.first else rdma.offer(link, self.buffer.span())

    def expect_write(self, status: int = abi.STATUS_SUCCESS) -> None:
        """Only one that succeeds changes the region, and delivers its message."""
        link, buffer, before = self._link, self.buffer, self.buffer.memory[:]
        self._writes += 1
        data, succeeds = rdma.pattern_of(buffer.size, self._writes), status == abi.STATUS_SUCCESS
        self._node.sync()
        if self._node.first:
            buffer.memory[:] = data
            Transfer(self.cookie, [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(link, b"wrote")
            rdma.expect_status(link.sock, 0, status)
        elif succeeds:
            traffic.receive_one(link, b"wrote")
        traffic.round_trip(link, self._node.first)
        if not self._node.first:
            buffer.expect(data if succeeds else before, "the region")

    def expect_use(self) -> None:
        self.expect_write()
        if self._node.first:
            copy = Buffer(self.buffer.size)
            read = Transfer(self.cookie, [copy.span()], RDMA_READ | RDMA_NOTIFY_ME)
            read.send(self._link, b"read")
            rdma.expect_status(self._link.sock, 0)
            copy.expect(self.buffer.memory[:], "what was read")
        else:
            traffic.receive_one(self._link, b"read")
        self._node.sync()

    def free(self) -> None:
        if not self._node.first:
            # The offer holds the region until it is acknowledged.
            check.wait_until(lambda: not sockets.has_unacknowledged(self._link.sock))
            rdma.free_mr(self._link.sock, self.cookie, abi.RDMA_INVALIDATE)


def _move(pair: Pair, link: Link, path: paths.Path) -> None:
    traffic.establish(pair.node, link)
    pair.until_on(path)
    pair.node.sync()


@case(native, two_links, over_rdma, debug=True)
@balanced
def region_is_reached_over_each_path_until_it_is_freed(node: Node) -> None:
    """The other device has regions of its own, whose keys are much like the first's."""
    pair, counters = Pair(node), info.Counters()
    link = pair.set_up()
    kept, freed, decoy = _Region(node, link), _Region(node, link), Buffer(_SIZE)
    elsewhere = node.bind(pair.other.host)
    for _ in range(4):
        rdma.get_mr(elsewhere, decoy.span())
    kept.expect_use()
    check.equal(counters["ib_rdma_mr_aliased"], 0, "aliases while the first path works")
    with pair.own.mute():
        _move(pair, link, pair.second)
        for region in (kept, freed, kept):
            region.expect_use()
        freed.free()
        freed.expect_write(abi.STATUS_REMOTE_ERROR)
    check.equal(counters["ib_rdma_mr_aliased"], 0 if node.first else 2, "aliases")
    _move(pair, link, pair.first)
    kept.expect_use()
    decoy.expect(rdma.pattern_of(_SIZE, 0), "the other device's regions")


@case(native, two_links, over_rdma, debug=True)
@balanced
def regions_are_registered_on_the_device_that_is_left(node: Node) -> None:
    """Those of the device that has gone are void, also once there is one again."""
    pair = Pair(node)
    link = pair.set_up()
    old = _Region(node, link)
    with pair.by(2, pair.own.without_device()):
        _move(pair, link, pair.second)
        new = _Region(node, link)
        new.expect_use()
        old.expect_write(abi.STATUS_REMOTE_ERROR)
    _move(pair, link, pair.first)
    new.expect_use()
    old.expect_write(abi.STATUS_REMOTE_ERROR)
    _Region(node, link).expect_use()


@case(native, two_links, over_rdma)
@balanced
def interrupted_transfers_succeed_once_each(node: Node) -> None:
    """The owner reuses each part once its message has come, which shows a write that runs later."""
    pair, counters = Pair(node), info.Counters()
    link = pair.set_up()
    region, theirs = _Region(node, link, _COUNT * _SIZE), rdma.pattern_of(_COUNT * _SIZE, 1)
    buffer = region.buffer

    def write(n: int) -> None:
        span, flags = (n * _SIZE, _SIZE), RDMA_WRITE | RDMA_NOTIFY_ME
        Transfer(region.cookie, [buffer.span(*span)], flags, n, span).send(link, b"%d" % n)

    if node.first:
        buffer.memory[:] = theirs
        for n in range(_COUNT // 2):
            write(n)
        statuses = rdma.statuses(link.sock)
        with pair.own.mute():
            for n in range(_COUNT // 2, _COUNT):
                write(n)
            statuses += rdma.statuses(link.sock, _COUNT - len(statuses))
        check.equal(sorted(statuses), [(n, abi.STATUS_SUCCESS) for n in range(_COUNT)], "statuses")
        counters.expect_risen("path_failover", "send_rdma_repeated")
    for n in range(0 if node.first else _COUNT):
        part = slice(n * _SIZE, (n + 1) * _SIZE)
        traffic.receive_one(link, b"%d" % n)
        check.same_bytes(buffer.memory[part], theirs[part], f"data of write {n}")
        buffer.memory[part] = b"P" * _SIZE
    _move(pair, link, pair.first)
    if not node.first:
        buffer.expect(b"P" * buffer.size, "memory that was reused")


@case(native, two_links, rxe)
@balanced
def atomics_run_once_across_a_switch(node: Node) -> None:
    """The second is held up before it can run, and goes to the other device."""
    pair = Pair(node)
    link = pair.set_up()
    region = _Region(node, link)

    def add() -> None:
        node.sync()
        if node.first:
            result = region.buffer.address
            cmsg.send(link, [rdma.atomic(abi.CMSG_ATOMIC_FADD, region.cookie, result, 0, [1])], b"")
            rdma.expect_status(link.sock, 0)
        node.sync()

    region.buffer.fill(b"\0")
    add()
    with pair.by(2, pair.own.mute()):
        add()
        add()
    (value,) = struct.unpack_from("Q", region.buffer.memory)
    check.equal(value, 2 if node.first else 3, "the last result, or the sum")


@case(native, two_links, over_rdma)
@balanced
def operations_fail_while_only_tcp_is_left(node: Node) -> None:
    """A cookie that is passed meanwhile is good afterwards."""
    pair = Pair(node)
    paths.set_group(pair.host, tcp=True)
    link = traffic.establish(node, pair.link())
    pair.until_all_answer(2)
    node.sync()
    with pair.by(1, pair.own.without_device()):
        _move(pair, link, pair.first._replace(over_tcp=True))
        region = _Region(node, link)
        region.expect_write(abi.STATUS_DROPPED)
    _move(pair, link, pair.first)
    region.expect_use()
