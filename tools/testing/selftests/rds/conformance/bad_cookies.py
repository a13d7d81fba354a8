# SPDX-License-Identifier: GPL-2.0
"""A bad cookie, range or kind of access fails its own operation and no other.

Guest 1 uses it, amid sound operations of both guests on the same connection.
"""

import struct
from collections.abc import Callable

from conformance.pins import balanced
from faults.trace import Trace
from lib import abi, check, cmsg, device, info, rdma, require, sockets, traffic, wire
from lib.abi import PAGE, RDMA_NOTIFY_ME, RDMA_READ, RDMA_WRITE
from lib.adapter import with_atomics
from lib.case import case
from lib.child import Child
from lib.config import native
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

OWNER, INITIATOR = 1, 2
TOKEN = 7
# Long enough that each guest nearly always has operations under way.
DELAY_MS = 5

# Each starts a bad operation, given the link, the cookie and a buffer of one page.
Misuse = Callable[[Link, int, Buffer], None]


class Neighbour:
    """In rounds, each guest writes a page of the peer's, reads it back, and adds 1 to a word."""

    def __init__(self, node: Node, one: Link, other: Link, atomics: bool) -> None:
        self._node = node
        self._acting, self._serving = (one, other) if node.first else (other, one)
        self._kinds = 3 if atomics and with_atomics(node.config) and device.has_atomics() else 2
        self._region = Buffer(2 * PAGE)
        self._region.fill(b"\0")
        rdma.offer(self._serving, self._region.span())
        self._cookie = rdma.take_offer(self._acting)
        self._rounds = 0
        self._under_way: list[tuple[int, Buffer]] = []

    def start(self, rounds: int = 2) -> None:
        for n in range(self._rounds, self._rounds + rounds):
            # What is written, what is read back, and what the atomic fetches.
            buffer = Buffer(3 * PAGE, n)
            for offset, flags in ((0, RDMA_WRITE), (PAGE, RDMA_READ)):
                spans = [buffer.span(offset, PAGE)]
                Transfer(self._cookie, spans, flags | RDMA_NOTIFY_ME, n).send(
                    self._acting, b"%d" % n
                )
            if self._kinds == 3:
                result = buffer.address + 2 * PAGE
                add = rdma.atomic(abi.CMSG_ATOMIC_FADD, self._cookie, result, PAGE, [1], n)
                cmsg.send(self._acting, [add], b"%d" % n)
            self._under_way.append((n, buffer))
        self._rounds += rounds

    def collect(self) -> None:
        wanted = [(n, abi.STATUS_SUCCESS) for n, _ in self._under_way for _ in range(self._kinds)]
        found = sorted(rdma.statuses(self._acting.sock, len(wanted)))
        check.equal(found, wanted, "statuses of the neighbour")
        for n, buffer in self._under_way:
            check.same_bytes(buffer.memory[PAGE : 2 * PAGE], buffer.memory[:PAGE], f"read {n}")
            if self._kinds == 3:
                check.equal(struct.unpack_from("Q", buffer.memory, 2 * PAGE)[0], n, "value fetched")
        self._under_way.clear()

    def finish(self) -> None:
        rounds, kinds = self._node.swap((self._rounds, self._kinds))
        for n in range(rounds * kinds):
            traffic.receive_one(self._serving, b"%d" % (n // kinds))
        check.that(not sockets.has_message(self._serving.sock), "no message comes twice")
        if kinds == 3:
            check.equal(struct.unpack_from("Q", self._region.memory, PAGE)[0], rounds, "the word")


def transfer(flags: int, offset: int = 0) -> Misuse:
    def start(link: Link, cookie: int, buffer: Buffer) -> None:
        request = Transfer(cookie, [buffer.span()], flags | RDMA_NOTIFY_ME, TOKEN, (offset, PAGE))
        request.send(link, b"never delivered")

    return start


def atomic(offset: int = 0) -> Misuse:
    def start(link: Link, cookie: int, buffer: Buffer) -> None:
        add = rdma.atomic(abi.CMSG_ATOMIC_FADD, cookie, buffer.address, offset, [1], TOKEN)
        cmsg.send(link, [add], b"never delivered")

    return start


def lend(link: Link, buffer: Buffer) -> None:
    rdma.offer(link, buffer.span())


def lend_for_reading(link: Link, buffer: Buffer) -> None:
    rdma.offer(link, buffer.span(), abi.RDMA_READ_ONLY)


def lend_and_die(link: Link, buffer: Buffer) -> None:
    def work() -> None:
        lend(link, buffer)
        traffic.receive_one(link, b"taken")

    Child(link.sock, work).kill()


def fails_alone(
    node: Node, offer: Callable[[Link, Buffer], None], *misuses: Misuse, resets: int | None = 1
) -> None:
    """With `resets` of None guest 2 has atomics too, and there is one reset at most.

    Operations that cross an atomic are checked first, so the bad one may never reach the device.
    """
    link, *others = node.fresh_links(3)
    neighbour = Neighbour(node, others[0], others[1], atomics=node.first or resets != 1)
    pattern = INITIATOR if node.first else OWNER
    buffer, path = Buffer(PAGE, pattern, shared=True), link.path
    if node.first:
        cookie = rdma.take_offer(link)
        if offer is lend_and_die:
            traffic.send_one(link, b"taken")
    else:
        offer(link, buffer)
    counters = info.Counters()
    with Trace("state") as trace, wire.delayed(DELAY_MS):
        if node.first:
            node.hear()
            for misuse in misuses:
                neighbour.start(1)
                misuse(link, cookie, buffer)
            neighbour.start()
            failures = [(TOKEN, abi.STATUS_REMOTE_ERROR)] * len(misuses)
            check.equal(rdma.statuses(link.sock, len(misuses)), failures, "statuses")
            neighbour.collect()
            node.tell()
        else:
            node.tell()
            while not node.peer_has_spoken():
                neighbour.start()
                neighbour.collect()
            node.hear()
        neighbour.finish()
        anew = trace.values("phase", path).count("Up")
    check.equal(anew, min(anew, 1) if resets is None else resets, "links made anew")
    check.equal(counters["send_rdma_failed"], len(misuses) * node.first, "send_rdma_failed")
    for name in ("ib_cookie_checked", "ib_cookie_refused"):
        check.that(counters[name] + node.swap(counters[name]), f"{name} has risen")
    buffer.expect(rdma.pattern_of(PAGE, pattern))
    check.that(link.sock.fileno() < 0 or not sockets.has_message(link.sock), "nothing arrives")


@case(native, debug=True)
@balanced
def write_to_a_killed_client(node: Node) -> None:
    fails_alone(node, lend_and_die, transfer(RDMA_WRITE))


@case(native)
@balanced
def read_from_a_killed_client(node: Node) -> None:
    fails_alone(node, lend_and_die, transfer(RDMA_READ))


@case(native)
@balanced
def write_out_of_range(node: Node) -> None:
    fails_alone(node, lend, transfer(RDMA_WRITE, offset=1))


@case(native)
@balanced
def read_out_of_range(node: Node) -> None:
    fails_alone(node, lend, transfer(RDMA_READ, offset=1))


@case(native)
@balanced
def write_to_a_read_only_region(node: Node) -> None:
    fails_alone(node, lend_for_reading, transfer(RDMA_WRITE))


@case(native)
@balanced
def right_key_with_the_wrong_address(node: Node) -> None:
    def misuse(link: Link, cookie: int, buffer: Buffer) -> None:
        transfer(RDMA_WRITE)(link, cookie ^ 1 << 50, buffer)

    fails_alone(node, lend, misuse)


@case(native, with_atomics)
@balanced
def amid_atomics_in_both_directions(node: Node) -> None:
    fails_alone(node, lend, transfer(RDMA_WRITE, offset=1), resets=None)


@case(native, with_atomics, debug=True, seconds=60)
@balanced
def bad_atomics_cost_no_reset(node: Node) -> None:
    require.that(device.has_atomics(), "a device with atomics")
    fails_alone(node, lend_and_die, atomic(), resets=0)
    fails_alone(node, lend_for_reading, atomic(), resets=0)
    fails_alone(node, lend, atomic(offset=PAGE), atomic(offset=PAGE + 8), resets=0)


@case(native, debug=True)
@balanced
def many_cost_one_reset(node: Node) -> None:
    misuses = [transfer(RDMA_WRITE), transfer(RDMA_READ)] * node.scaled(8, 3)
    fails_alone(node, lend_and_die, *misuses)
