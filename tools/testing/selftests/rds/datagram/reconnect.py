# SPDX-License-Identifier: GPL-2.0
"""Messages arrive once and in order through dropped connections, and a restart loses no new one."""

import time
from errno import ENOBUFS

from faults import connections, rogue, states
from faults.rogue import Rogue
from faults.trace import Trace
from lib import check, congestion, info, lab, module, sysctl, traffic, wire
from lib.abi import KIB
from lib.case import case
from lib.config import native, rxe, with_rust
from lib.node import Link, Node


def stream_through_resets(node: Node, link: Link, resetting: bool, repeat: int = 1) -> None:
    """The send limit is a small part of the stream, so each reset finds most of it unsent."""
    count, resets = node.scaled((300, 5), (45, 2))
    traffic.establish(node, link)
    counters = info.Counters()
    node.sync()

    def reset(index: int) -> None:
        if resetting and index % (count // (resets + 1)) == 5:
            for _ in range(repeat):
                module.reset(*link.hosts)

    traffic.both_ways(node, link, traffic.mixed_sizes(count, 128 * KIB), after=reset)
    if node.rust:
        mode = "native" if native(node.config) else "classic"
        counters.wait_for(info.counter(f"connect_{mode}"))
    counters.expect_risen("conn_reset")


@case(with_rust, debug=True, seconds=60)
def in_mid_stream(node: Node) -> None:
    stream_through_resets(node, node.link(sndbuf=128 * KIB), node.acts)


@case(with_rust, seconds=60)
def twice_in_quick_succession(node: Node) -> None:
    stream_through_resets(node, node.link(sndbuf=128 * KIB), node.acts, repeat=2)


@case(native, seconds=60)
def from_both_ends(node: Node) -> None:
    stream_through_resets(node, node.link(sndbuf=128 * KIB), True)


@case(with_rust, seconds=60)
def with_the_window_shut(node: Node) -> None:
    sysctl.size_rings(window=sysctl.SMALLEST_WINDOW)
    stream_through_resets(node, node.fresh_link(sndbuf=128 * KIB), node.acts)


@case(with_rust, debug=True, seconds=60)
def at_each_step_of_connecting(node: Node) -> None:
    """The wire is slow, so that resets at growing intervals land all through the handshake."""
    link = node.fresh_link()
    if node.acts:
        with wire.delayed(30):
            traffic.send(link, [5000] * 5)
            for step in range(12):
                module.reset(*link.hosts)
                time.sleep(step * node.scaled(0.01, 0.03))
    else:
        traffic.receive(link, [5000] * 5)
    node.sync()
    traffic.establish(node, link)


@case(native, rxe)
def reset_waits_for_the_answer_to_a_request(node: Node) -> None:
    """A C node that missed the withdrawal would wait for that request, and refuse all others."""
    rogue.take_over(node)
    if not node.first:
        with rogue.listen(node) as listener:
            node.sync()
            node.hear()
            with Rogue.accepted(node, listener) as peer:
                peer.wait_until_dropped()
        return
    path = node.host, node.peer_host, 0
    with Trace("state") as trace:
        node.sync()
        states.send_on(node, path)
        connections.wait_for_phase(path, "Connecting")
        module.reset(node.host, node.peer_host)
        node.tell()
        check.equal(trace.first_ending(path)[:2], ("Opening", "reset on request"), "first ending")
    node.close_sockets()
    module.unload()


@case(with_rust)
def delivered_but_unacknowledged(node: Node) -> None:
    """The acknowledgement is still on the wire at the reset, so the message is sent again."""
    link = traffic.establish(node, node.link())
    if node.acts:
        node.hear()
        counters = info.Counters()
        traffic.send_one(link, b"only once")
        # Over TCP the call itself has written it.
        if not lab.over_tcp():
            counters.wait_for("ib_tx_posted")
        module.reset(*link.hosts)
        counters.wait_for("conn_reset")
        node.tell()
    else:
        with wire.delayed(300):
            node.tell()
            node.hear()
        traffic.receive_one(link, b"only once")
    traffic.one_way(node, link, [100], node.acts)


@case(with_rust, debug=True)
def congestion_outlasts_a_reset(node: Node) -> None:
    link, other = node.link(rcvbuf=congestion.LIMIT), node.link()
    probes = node.swap(congestion.fill(link))
    if node.acts:
        counters = info.Counters()
        module.reset(*link.hosts)
        counters.wait_for("conn_reset")
    node.sync()
    traffic.establish(node, other)
    check.equal(traffic.try_send(link, b""), ENOBUFS, "errno")
    node.sync()
    congestion.drain(link, probes)
    traffic.establish(node, link)


@case(with_rust, debug=True, seconds=60)
def peer_restarts(node: Node) -> None:
    """The survivor has seen higher sequence numbers than any that the restarted end will use."""
    link = node.link()
    for survivor_speaks_first in (False, True):
        traffic.both_ways(node, link, [100] * 50)
        if node.acts:
            node.close_sockets()
            module.unload()
            module.load()
        # A new port: the survivor may resend to the old one what it never saw acknowledged.
        sock = node.bind() if node.acts else link.sock
        link = Link(sock, node.swap(sock.getsockname()))
        traffic.one_way(node, link, [100] * 5, node.acts != survivor_speaks_first)
        traffic.one_way(node, link, [100] * 5, node.acts == survivor_speaks_first)


@case(with_rust, seconds=60)
def restart_clears_congestion(node: Node) -> None:
    """The update that close sends is lost, so only the new connection can release the sender."""
    link = node.link(rcvbuf=congestion.LIMIT)
    if node.acts:
        node.hear()
        with wire.cut():
            node.close_sockets()
            module.unload()
        module.load()
        traffic.ping(node.bind(), node.peer_host)
    else:
        congestion.fill(link)
        node.tell()
        traffic.send_one(link, b"released")
