# SPDX-License-Identifier: GPL-2.0
"""Nothing waits for ever: not for a peer that is dead or silent, and not to unload."""

import time

from faults import connections, crowd, frames, rogue, states, timing
from faults.failure_modes import PATIENCE_MS
from faults.rogue import Rogue
from faults.trace import Trace
from lib import addresses, check, device, info, module, sysctl, traffic, wire
from lib.case import case
from lib.config import native
from lib.node import Node

# Both are far below their defaults, so a module that ignored them would be found out.
CONNECT_TIMEOUT_MS = 2000
PEER_TIMEOUT_MS = 1000


def expect_timeout(what: str, seconds: float, setting_ms: int, default_ms: int) -> None:
    timing.report(f"{what}, with a time-out of {setting_ms} ms", seconds)
    check.that(0.9 * setting_ms < 1000 * seconds < default_ms, f"{what} follows the setting")


@case(native)
def time_out_in_every_state(node: Node) -> None:
    rogue.take_over(node)
    if not node.first:
        with states.holding(node) as peers:
            for peer in peers:
                peer.wait_until_dropped()
        return
    default = sysctl.get("connect_timeout_ms")
    sysctl.put("connect_timeout_ms", CONNECT_TIMEOUT_MS)
    sysctl.put("peer_timeout_ms", PEER_TIMEOUT_MS)
    with Trace("state") as trace:
        for state, (path, phase) in states.hold(node).items():
            ending = trace.first_ending(path)
            check.equal(ending.phase, phase, f"phase that ended when {state}")
            if phase == "Up":
                check.equal(ending.cause, "the peer is silent", "cause")
                continue
            check.equal(ending.cause, "the handshake timed out", f"cause when {state}")
            expect_timeout(state, ending.seconds, CONNECT_TIMEOUT_MS, default)
        # On RoCE this one does not wait for the setting, in case the request was lost.
        ending = trace.first_ending((node.host, states.DEAF, 0))
        check.equal(ending[:2], ("Connecting", "the handshake timed out"), "end of a lost request")
        timing.report("request unanswered", ending.seconds)
    check.equal(info.counters()[info.counter("peer_timeout")], 1, info.counter("peer_timeout"))


@case(native, seconds=60)
def dead_peer_is_noticed_and_traffic_resumes(node: Node) -> None:
    """The wire returns at the worst moment: just after it has swallowed a request to connect."""
    default = sysctl.get("peer_timeout_ms")
    # Guest 2 may be owed an acknowledgement, and must not be the first to give up.
    sysctl.put("peer_timeout_ms", PEER_TIMEOUT_MS if node.first else default)
    link = traffic.establish(node, node.fresh_link())
    if not node.first:
        traffic.round_trip(link, asking=False)
        return
    counters = info.Counters()
    with wire.cut():
        start = time.monotonic()
        traffic.send_one(link, b"hello")
        counters.wait_for(info.counter("peer_timeout"))
        expect_timeout("dead peer noticed", time.monotonic() - start, PEER_TIMEOUT_MS, default)
        connections.wait_for_phase((*link.hosts, 0), "Connecting")
    with timing.timed("traffic resumed after a blackout"):
        traffic.receive_one(link, b"hello")


@case(native)
def crossed_connects_settle_in_one_round(node: Node) -> None:
    link = node.fresh_link()
    path, counters = (*link.hosts, 0), info.Counters()
    with Trace("state") as trace, wire.delayed(150):
        node.sync()
        traffic.send_one(link, b"crossed")
        traffic.receive_one(link, b"crossed")
        events = trace.events(path)
    raced = counters["ib_connect_raced"]
    requests = [event.fields["phase"] for event in events].count("Connecting")
    check.that(raced + node.swap(raced), "the requests crossed")
    check.equal((requests, counters["conn_reset"]), (1, 0), f"requests and drops in {events}")
    timing.report("crossed connects, with 150 ms each way", events[-1].time - events[0].time)


@case(native)
def late_crossed_request_ends_no_link(node: Node) -> None:
    """The request that the peer gave up for ours comes only after its reply."""
    rogue.take_over(node)
    path = (node.host, node.peer_host, 0)
    if node.first:
        sysctl.put("connect_timeout_ms", PATIENCE_MS)
        node.sync()
        states.send_on(node, path)
        connections.wait_for_phase(path, "Opening")
        node.tell()
        node.hear()
        connections.wait_for_phase(path, "Up")
        check.equal(info.counters()["conn_reset"], 0, "conn_reset")
        node.tell()
        return
    with rogue.listen(node) as listener:
        node.sync()
        peer = Rogue.accepted(node, listener)
    with peer:
        peer.expect_greeting()
        node.hear()
        hello = frames.hello(node.host, node.peer_host, 0)
        check.that(not rogue.request(node, hello), "the late request is rejected")
        peer.send(frames.greeting(8))
        node.tell()
        node.hear()


@case(native)
def unload_in_every_state(node: Node) -> None:
    rogue.take_over(node)
    if not node.first:
        with states.holding(node) as peers:
            node.sync()
            for peer in peers:
                peer.wait_until_dropped()
        return
    sysctl.put("connect_timeout_ms", PATIENCE_MS)
    held = dict(states.hold(node).values())
    node.sync()
    node.close_sockets()
    check.that(held.items() <= connections.phases().items(), "the states are still held")
    with timing.timed("unload in every state"):
        module.unload()


@case(native, debug=True)
def unload_just_after_the_peer(node: Node) -> None:
    """Guest 1 is reconnecting, so events reschedule its workers while they are being stopped."""
    module.restart_both(node)
    if node.first:
        crowd.gather(node, [node.peer_host], each=16)
    node.close_sockets()
    node.sync()
    if node.first:
        check.wait_until(lambda: crowd.size() == 0)
    module.restart_both(node)


@case(native, seconds=120)
def removal_and_unload_with_512_connections(node: Node) -> None:
    """With the wire cut, neither guest hears of the other's leaving, so one crowd serves both."""
    count = 2 * crowd.TYPES_OF_SERVICE
    module.restart_both(node)
    node.bind()
    hosts = node.swap([node.host] if node.first else [node.host, addresses.fresh()])
    if node.first:
        with timing.timed(f"making {count} connections"):
            crowd.gather(node, hosts)
    node.close_sockets()
    node.sync()
    check.equal(crowd.size(), count, "connections")
    node.sync()
    with wire.cut():
        if node.first:
            with timing.timed(f"rdma link delete with {count} connections"):
                device.remove()
            check.equal(crowd.size(), 0, "connections")
        else:
            with timing.timed(f"unload with {count} connections"):
                module.unload()
    if node.first:
        device.add()
        module.unload()
