# SPDX-License-Identifier: GPL-2.0
"""Memory that is the program's again is neither read nor written. Guest 1 acts on guest 2's.

Guest 1 fills a buffer with poison the moment that it has it back. The poison must not reach the
peer, and must not be overwritten.
"""

import select
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from errno import EINVAL

from conformance.pins import balanced
from faults.failure_modes import PATIENCE_MS
from lib import abi, check, info, module, rdma, sockets, sysctl, traffic, wire
from lib.abi import KIB, MIB, RDMA_NOTIFY_ME, RDMA_READ, RDMA_SILENT, RDMA_WRITE
from lib.case import case
from lib.child import Child
from lib.config import native
from lib.lab import ABSENT
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

INITIATOR, OWNER, POISON = b"I", b"O", b"P"
# At this rate 256 KiB take a tenth of a second.
KILOBITS = 20_000
SHORT_TIMEOUT_MS = 1000


class Batch:
    """Operations of one kind. Each has a buffer on both guests, and its number as its message."""

    def __init__(self, node: Node, flags: int, count: int, size: int = 256 * KIB) -> None:
        self._node, self._flags, self.count = node, flags, count
        self.link, self._other = node.fresh_links(2)
        traffic.establish(node, self._other)
        self._buffers = [Buffer(size, shared=True) for _ in range(count)]
        self._cookies = []
        self._read_whole: list[int] = []
        for buffer in self._buffers:
            if node.first:
                buffer.fill(INITIATOR)
                self._cookies.append(rdma.take_offer(self._other))
            else:
                buffer.fill(OWNER)
                rdma.offer(self._other, buffer.span())
        traffic.establish(node, self._other)

    def start(self) -> None:
        for n, (cookie, buffer) in enumerate(zip(self._cookies, self._buffers, strict=True)):
            message = b"" if self._flags & RDMA_SILENT else bytes([n])
            Transfer(cookie, [buffer.span()], self._flags, n).send(self.link, message)

    def poison(self, *numbers: int) -> None:
        """With no number, every buffer."""
        for n in numbers or range(self.count):
            buffer = self._buffers[n]
            if buffer.count(OWNER) == buffer.size:
                self._read_whole.append(n)
            buffer.fill(POISON)

    def statuses(self) -> list[int]:
        """In the order of the operations."""
        found = sorted(rdma.statuses(self.link.sock, self.count))
        check.equal([token for token, _ in found], list(range(self.count)), "tokens")
        return [status for _, status in found]

    def audit(self) -> int:
        """Called by both guests. Returns how many messages were delivered."""
        node = self._node
        # This shares the connection, and so comes behind all that was sent.
        traffic.establish(node, self._other)
        poison = sum(buffer.count(POISON) for buffer in self._buffers)
        if node.first:
            check.equal(sum(b.size for b in self._buffers) - poison, 0, "poison overwritten")
            node.tell(self._read_whole)
            count: int = node.hear()
            return count
        check.equal(poison, 0, "bytes of poison that reached the peer")
        whole = node.hear() + [n for n, b in enumerate(self._buffers) if not b.count(OWNER)]
        delivered: list[int] = []
        while sockets.has_message(self.link.sock):
            delivered += self.link.sock.recv(1)
        check.equal(delivered, list(range(len(delivered))), "messages")
        check.equal(set(delivered) - set(whole), set(), "messages of operations cut short")
        node.tell(len(delivered))
        return len(delivered)

    def untouched(self) -> list[int]:
        """Called by both guests. The regions in which nothing was written."""
        own = [n for n, buffer in enumerate(self._buffers) if not buffer.count(INITIATOR)]
        theirs = self._node.swap(own)
        return theirs if self._node.first else own


@contextmanager
def slow_wire(node: Node) -> Iterator[None]:
    with wire.paced(KILOBITS):
        node.sync()
        yield


def close_under_signals(node: Node, flags: int) -> None:
    batch = Batch(node, flags, 4)
    with slow_wire(node):
        if node.first:
            signal.signal(signal.SIGALRM, lambda *_: None)
            batch.start()
            signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
            batch.link.sock.close()
            batch.poison()
            signal.setitimer(signal.ITIMER_REAL, 0)
        check.equal(batch.audit(), batch.count, "messages delivered")


@case(native, debug=True)
@balanced
def close_waits_for_writes_through_signals(node: Node) -> None:
    close_under_signals(node, RDMA_WRITE)


@case(native)
@balanced
def close_waits_for_reads_through_signals(node: Node) -> None:
    close_under_signals(node, RDMA_READ)


@case(native)
@balanced
def close_waits_while_there_is_progress(node: Node) -> None:
    """The whole batch takes longer than the time-out."""
    batch = Batch(node, RDMA_WRITE, 16)
    with slow_wire(node):
        if node.first:
            sysctl.put("peer_timeout_ms", SHORT_TIMEOUT_MS)
            batch.start()
            batch.link.sock.close()
            batch.poison()
        check.equal(batch.audit(), batch.count, "messages delivered")


def exit_with_writes_queued(node: Node, batch: Batch) -> int:
    with slow_wire(node):
        if node.first:
            Child(batch.link.sock, batch.start, then=lambda: None).wait()
            batch.poison()
        return batch.audit()


@case(native)
@balanced
def exit_waits(node: Node) -> None:
    check.equal(exit_with_writes_queued(node, Batch(node, RDMA_WRITE, 4)), 4, "messages delivered")


@case(native)
@balanced
def exit_waits_only_for_the_time_out(node: Node) -> None:
    """Nothing can kill a process that is exiting, so progress does not extend its wait."""
    batch, counters = Batch(node, RDMA_WRITE, 40), info.Counters()
    if node.first:
        sysctl.put("peer_timeout_ms", SHORT_TIMEOUT_MS)
    delivered = exit_with_writes_queued(node, batch)
    check.that(0 < delivered < batch.count, f"{delivered} messages are a part of {batch.count}")
    if node.first:
        counters.expect_risen("send_rdma_abandoned")


@case(native)
@balanced
def cancel_waits_for_what_is_under_way(node: Node) -> None:
    """The send ring is too small for all of them to have begun."""
    sysctl.size_rings(send_ring=8)
    batch = Batch(node, RDMA_WRITE | RDMA_NOTIFY_ME, 32, 32 * KIB)
    statuses: list[int] = []
    counters = info.Counters()
    with wire.delayed(100):
        node.sync()
        if node.first:
            batch.start()
            # A late acknowledgement may have taken the last slot, and holds it for a round trip.
            counters.wait_for("send_rdma_bytes")
            sockets.cancel(batch.link.sock, batch.link.peer)
            batch.poison()
            statuses = batch.statuses()
        done = batch.audit()
    check.that(0 < done < batch.count, f"{done} messages are a part of {batch.count}")
    check.equal(batch.untouched(), list(range(done, batch.count)), "regions left alone")
    if node.first:
        rest = [abi.STATUS_CANCELED] * (batch.count - done)
        check.equal(statuses, [abi.STATUS_SUCCESS] * done + rest, "statuses")


def end_with_the_peer_dead(node: Node, flags: int, end: Callable[[Batch], None]) -> None:
    """`end` starts the operations and ends them. Each is too large for TCP to take it whole."""
    batch = Batch(node, flags, 3, MIB)
    if node.first:
        sysctl.put("peer_timeout_ms", PATIENCE_MS)
        with wire.cut():
            end(batch)
            batch.poison()
    check.equal(batch.audit(), 0, "messages delivered")


def cancel(batch: Batch) -> None:
    batch.start()
    sockets.cancel(batch.link.sock, batch.link.peer)
    statuses = batch.statuses()
    begun = max(statuses.count(abi.STATUS_DROPPED), 1)
    expected = [abi.STATUS_DROPPED] * begun + [abi.STATUS_CANCELED] * (batch.count - begun)
    check.equal(statuses, expected, "statuses")


@case(native, debug=True)
@balanced
def cancel_ends_writes_to_a_dead_peer(node: Node) -> None:
    end_with_the_peer_dead(node, RDMA_WRITE | RDMA_NOTIFY_ME, cancel)


@case(native)
@balanced
def cancel_ends_reads_from_a_dead_peer(node: Node) -> None:
    end_with_the_peer_dead(node, RDMA_READ | RDMA_NOTIFY_ME, cancel)


@case(native)
@balanced
def close_gives_up_on_a_dead_peer(node: Node) -> None:
    def close(batch: Batch) -> None:
        sysctl.put("peer_timeout_ms", SHORT_TIMEOUT_MS)
        counters = info.Counters()
        batch.start()
        batch.link.sock.close()
        check.equal(counters["send_rdma_abandoned"], batch.count, "send_rdma_abandoned")

    end_with_the_peer_dead(node, RDMA_WRITE, close)


@case(native, local=True, debug=True)
@balanced
def close_gives_up_on_an_absent_peer(node: Node) -> None:
    sysctl.put("peer_timeout_ms", SHORT_TIMEOUT_MS)
    link, buffer, counters = Link(node.bind(), (ABSENT, 4000)), Buffer(KIB), info.Counters()
    start = time.monotonic()
    Transfer(1, [buffer.span()], RDMA_WRITE).send(link)
    link.sock.close()
    check.that(1000 * (time.monotonic() - start) > 0.9 * SHORT_TIMEOUT_MS, "close waited")
    found = counters["send_rdma_abandoned"], counters["send_orphaned"]
    check.equal(found, (1, 0), "operations abandoned, and orphans")


@case(native)
@balanced
def linger_of_zero_ends_operations(node: Node) -> None:
    def abort(batch: Batch) -> None:
        batch.start()
        sockets.abort(batch.link.sock)

    end_with_the_peer_dead(node, RDMA_WRITE, abort)


@case(native, debug=True)
@balanced
def kill_ends_the_wait_in_close(node: Node) -> None:
    def kill(batch: Batch) -> None:
        child = Child(batch.link.sock, batch.start, then=batch.link.sock.close)
        child.wait_until_asleep()
        child.kill()

    end_with_the_peer_dead(node, RDMA_WRITE, kill)


@case(native)
@balanced
def killed_process_does_not_wait(node: Node) -> None:
    end_with_the_peer_dead(node, RDMA_WRITE, lambda b: Child(b.link.sock, b.start).kill())


@case(native)
@balanced
def no_word_follows_an_abandoned_silent_write(node: Node) -> None:
    """A datagram behind it may say that the data is there."""

    def kill(batch: Batch) -> None:
        def work() -> None:
            batch.start()
            traffic.send_one(batch.link, bytes([0]))

        Child(batch.link.sock, work).kill()

    end_with_the_peer_dead(node, RDMA_WRITE | RDMA_SILENT, kill)


def poison_at_each_status(node: Node, flags: int, reset: bool) -> None:
    batch = Batch(node, flags | RDMA_NOTIFY_ME, 4)
    statuses: list[tuple[int, int]] = []
    with slow_wire(node):
        if node.first:
            batch.start()
            while len(statuses) < batch.count:
                new = rdma.statuses(batch.link.sock)
                batch.poison(*(token for token, _ in new))
                if reset and not statuses:
                    module.reset(*batch.link.path)
                statuses += new
        delivered = batch.audit()
    if not flags & RDMA_SILENT:
        check.equal(delivered, batch.count, "messages delivered")
    # A silent write that a reset interrupts is not repeated.
    if node.first and not (reset and flags & RDMA_SILENT):
        check.equal(statuses, [(n, abi.STATUS_SUCCESS) for n in range(batch.count)], "statuses")


@case(native)
@balanced
def status_of_a_write_through_a_reset(node: Node) -> None:
    poison_at_each_status(node, RDMA_WRITE, reset=True)


@case(native)
@balanced
def status_of_a_read_through_a_reset(node: Node) -> None:
    poison_at_each_status(node, RDMA_READ, reset=True)


@case(native)
@balanced
def status_of_a_silent_write(node: Node) -> None:
    """siw completes a write once TCP has taken it, and no message follows to be acknowledged."""
    for reset in (False, True):
        poison_at_each_status(node, RDMA_WRITE | RDMA_SILENT, reset)


def use_a_used_region(node: Node, free: Callable[[Link, int], None]) -> None:
    """The message that would free the region is never read."""
    link, other = node.fresh_links(2)
    buffer = Buffer(KIB)
    if node.first:
        cookie = rdma.take_offer(link)
        for status in (abi.STATUS_SUCCESS, abi.STATUS_REMOTE_ERROR):
            Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(link, b"used")
            rdma.expect_status(link.sock, 0, status)
            node.sync()
    else:
        cookie = rdma.offer(link, buffer.span(), abi.RDMA_USE_ONCE)
        sockets.wait_for(link.sock, select.POLLIN)
        free(link, cookie)
        buffer.fill(POISON)
        node.sync()
        node.sync()
        buffer.expect(POISON * buffer.size)
    traffic.establish(node, other)


@case(native, debug=True)
@balanced
def free_mr_ends_a_used_region(node: Node) -> None:
    def free(link: Link, cookie: int) -> None:
        with check.fails(EINVAL, "a used region"):
            rdma.free_mr(link.sock, cookie)

    use_a_used_region(node, free)


@case(native)
@balanced
def close_ends_a_used_region(node: Node) -> None:
    use_a_used_region(node, lambda link, _: link.sock.close())
