# SPDX-License-Identifier: GPL-2.0
"""Five ways in which RDMA transports have stalled, each under its own name."""

import re
import select
from collections.abc import Callable
from errno import EIO, ENOMEM
from functools import partial

from datagram.waits import send_blocking, send_with_epoll, send_with_poll
from faults import activity, connections, crowd, frames, injection, rogue, states, timing
from faults.kernel_log import KernelLog
from faults.rogue import Rogue
from faults.trace import Trace
from lib import addresses, check, device, info, module, sockets, sysctl, traffic, wire
from lib.abi import KIB
from lib.background import Background
from lib.case import case
from lib.config import native, signals_long_sends
from lib.node import Link, Node

WAITERS = (send_blocking, send_with_poll, send_with_epoll)
# Longer than any case, so that a state lasts until the case ends it.
PATIENCE_MS = 600_000


def receive_until_throttled(peer: Rogue, grant: int) -> bytes:
    """Grant credits, and take frames up to the one that used the last. Returns their bodies."""
    peer.endpoint.watch_for_solicited()
    peer.spend(frames.header(grant=grant))
    received = b""
    while True:
        frame = peer.receive()
        received += frame[frames.HEADER.size :]
        if frame[0] & frames.THROTTLED:
            check.wait_until(peer.endpoint.was_solicited)
            return received


@case(native)
def throttled_tail(node: Node) -> None:
    """Seen from the wire. The peer grants a few credits, and then neither grants nor hangs up."""
    message = traffic.payload(0, 256 * KIB)
    rogue.take_over(node)
    if not node.first:
        with Rogue.connected(node, 0) as peer:
            peer.greet(grant=1)
            node.sync()
            start = receive_until_throttled(peer, grant=4)[frames.RECORD.size :]
            check.that(start and message.startswith(start), "the start of the message arrived")
            node.sync()
            peer.wait_until_dropped()
        return
    sysctl.size_rings(signal_interval=sysctl.LONGEST_SIGNAL_INTERVAL)
    sysctl.put("peer_timeout_ms", PATIENCE_MS)
    path = node.host, node.peer_host, 0
    rogue.expect_connection(node, 0)
    with Trace("post") as trace:
        node.bind().sendto(message, (node.peer_host, frames.ROGUE_PORT))
        node.sync()
        node.hear()
        signals = trace.values("signal", path)
    before = "Routine" if signals_long_sends(node.config) else "No"
    check.equal(signals[-2:], [before, "Throttle"], "the last requests")
    # That one completion frees the slots of all before it.
    check.wait_until(lambda: connections.ring_is_empty(path))
    node.tell()
    node.close_sockets()
    with timing.timed("unload while throttled"):
        module.unload()


def tiny_links(node: Node, size: int) -> list[Link]:
    """One for each kind of waiter, on a connection with the smallest ring and window."""
    sysctl.size_rings(sysctl.SMALLEST_SEND_RING, sysctl.SMALLEST_WINDOW)
    host = addresses.fresh()
    links = [node.link(host, sndbuf=size) for _ in WAITERS]
    traffic.establish(node, links[0])
    return links


def start_senders(links: list[Link], sizes: list[int]) -> list[Background[None]]:
    return [Background(partial(way, link, sizes)) for way, link in zip(WAITERS, links, strict=True)]


def receive_all(links: list[Link], sizes: list[int]) -> None:
    for link in links:
        for index, size in enumerate(sizes):
            traffic.receive_one(link, traffic.payload(index, size))


@case(native, injection.available, debug=True)
def lost_wakeup(node: Node) -> None:
    """Sends that cannot be prepared say why, and every waiter wakes though nothing else happens."""
    sizes = [2 * KIB] * 12
    links = tiny_links(node, 2 * KIB)
    if not node.first:
        receive_all(links, sizes)
        return
    with Trace("prepare_failed") as trace:
        with injection.failing_verb("dma_map", ENOMEM, times=20) as budget:
            for sender in start_senders(links, sizes):
                sender.result()
            for link in links:
                sockets.wait_for(link.sock, select.POLLOUT)
            check.that(budget.is_spent(), "the mappings failed")
        events = trace.events((*links[0].hosts, 0))
    causes = {(int(event.fields["error"]), event.fields["fatal"]) for event in events}
    check.equal(causes, {(-ENOMEM, "0")}, "causes in the trace")


@case(native)
def starved_completions(node: Node) -> None:
    """With the ring exhausted, producers sleep, nothing retries, and nobody gets an error."""
    sizes = [64 * KIB] * 3
    sysctl.put("peer_timeout_ms", PATIENCE_MS)
    links = tiny_links(node, 64 * KIB)
    if not node.first:
        receive_all(links, sizes)
        return
    counters = info.Counters()

    def work_done() -> object:
        calls = [counters[name] for name in ("ib_tasklet_call", "ib_tx_posted", "send_queue_full")]
        return calls, activity.switches_of_other_threads()

    with wire.cut():
        senders = start_senders(links, sizes)
        for sender in senders:
            sender.wait_until_asleep()
        check.that(counters["ib_tx_ring_full"] + counters["ib_tx_throttle"], "the sender stopped")
        check.wait_until(lambda: activity.stands_still(work_done))
    for sender in senders:
        sender.result()


@case(native, injection.available, debug=True)
def starved_completions_are_logged(node: Node) -> None:
    """A failed post names its connection, ring, credits, size and errno, at a limited rate."""
    # More than the limit lets through in two of its intervals.
    count = 24
    module.restart_both(node)
    node.bind()
    node.sync()
    if not node.first:
        return
    socks, log = crowd.gather(node, [node.peer_host], count), KernelLog()
    with Trace("post_failed") as trace:
        # The drain that follows a failure posts too.
        with injection.failing_verb("post_send", EIO, times=2 * count) as budget:
            crowd.ping(socks, [node.peer_host])
            check.that(budget.is_spent(), "the posts failed")
        failures = trace.events()
    lines = log.lines_with("post failed")
    check.that(0 < len(lines) < len(failures), f"{len(lines)} lines stand for {len(failures)}")
    errno = r"the device reported an error \(EIO\)"
    layout = rf"<[\d.,]+>: post failed: {errno}, head \d+, tail \d+, credits \d+, size \d+"
    check.that(all(re.search(layout, line) for line in lines), f"the lines say all: {lines}")


def end_every_state(node: Node, how: str, end: Callable[[], None], cause: str) -> None:
    """Each connection ends in the phase in which it was held, and reports what came first."""
    rogue.take_over(node)
    if not node.first:
        with states.holding(node) as peers:
            node.sync()
            for peer in peers:
                peer.wait_until_dropped()
        return
    for name in ("connect_timeout_ms", "peer_timeout_ms"):
        sysctl.put(name, PATIENCE_MS)
    with Trace("state") as trace:
        held = states.hold(node)
        node.sync()
        with timing.timed(f"{how} in every state"):
            end()
        for state, (path, phase) in held.items():
            ending = trace.first_ending(path)
            check.equal(ending.phase, phase, f"phase that ended when {state}")
            check.equal(ending.cause, cause, f"cause when {state}")


def expect_nothing_left(node: Node) -> None:
    if node.first:
        node.close_sockets()
        module.unload()


@case(native)
def unguarded_state_reset(node: Node) -> None:
    end_every_state(node, "reset", lambda: module.reset(node.host), "reset on request")
    expect_nothing_left(node)


@case(native)
def unguarded_state_device_removal(node: Node) -> None:
    end_every_state(node, "rdma link delete", device.remove, "the device was removed")
    if node.first:
        device.add()
    expect_nothing_left(node)


@case(native)
def unguarded_state_duplicate_requests(node: Node) -> None:
    """The peer asks again over a link that is half open, then over one that is up."""
    rogue.take_over(node)
    if not node.first:
        with Rogue.connected(node, 0) as first, Rogue.connected(node, 0) as second:
            first.wait_until_dropped()
            second.greet(grant=8)
            with Rogue.connected(node, 0) as third:
                second.wait_until_dropped()
                third.greet(grant=8)
                third.spend(frames.header() + frames.record(1, b"over the last link"))
                node.sync()
        return
    sock, counters = node.bind(port=frames.VICTIM_PORT), info.Counters()
    for replaced in range(3):
        node.hear()
        counters.wait_for("conn_reset", replaced)
        connections.wait_for_phase((node.host, node.peer_host, 0), "Opening")
        node.tell()
    check.equal(sock.recv(100), b"over the last link")
    check.equal(counters["conn_reset"], 2, "links replaced")
    check.equal(device.links(), 1, "links on the device")
    node.sync()


@case(native, seconds=90)
def release_livelock(node: Node) -> None:
    """Some of a crowd drop and return all the time, while new peers are to be accepted."""
    size, churning, newcomers = 256, 16, 3
    module.restart_both(node)
    node.bind()
    node.sync()
    if node.first:
        socks = crowd.gather(node, [node.peer_host], size)
        node.tell()
        while not node.peer_has_spoken():
            for tos in range(churning):
                module.reset(node.host, node.peer_host, tos)
            crowd.ping(socks[:churning], [node.peer_host])
        node.hear()
    else:
        counters = info.Counters()
        node.hear()
        for newcomer in range(1, newcomers + 1):
            counters.wait_for("conn_reset", newcomer * churning)
            traffic.ping(node.bind(addresses.fresh()), node.peer_host)
        node.tell()
    node.sync()
    check.wait_until(lambda: crowd.size() == size + newcomers)
    activity.wait_until_idle()
    totals = info.counters()
    check.that(totals["conn_reset"] >= newcomers * churning, "connections were dropped")
    check.equal(totals["ib_drain"], totals["conn_reset"], "releases, one for each drop")
    check.equal(device.links(), size + newcomers, "links on the device")
