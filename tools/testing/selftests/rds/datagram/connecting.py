# SPDX-License-Identifier: GPL-2.0
"""Bringing a connection up, from either side and from both at once."""

import time

from lib import addresses, check, info, sockets, traffic, wire
from lib.case import case
from lib.config import native
from lib.node import Link, Node

SIZES = [0, 100, 5000, 40000]


def expect_one_connection(link: Link) -> None:
    found = [(c.transport, c.up) for c in info.connections_between(*link.hosts)]
    check.equal(found, [(info.transport_name(), True)], "connections")


def connect(node: Node, connecting: bool) -> None:
    counters = info.Counters()
    # Unlike fresh_link(), this leaves address resolution to the module.
    link = node.pair_up(node.bind(addresses.fresh()))
    # The whole stream is queued before the connection exists.
    traffic.one_way(node, link, SIZES, connecting)
    traffic.one_way(node, link, SIZES, not connecting)
    expect_one_connection(link)
    if node.rust:
        modes = [info.counter("connect_native"), info.counter("connect_classic")]
        used, unused = modes if native(node.config) else reversed(modes)
        counters.expect_risen(used)
        check.equal(counters[unused], 0, unused)


@case(debug=True)
def from_lower_address(node: Node) -> None:
    connect(node, node.first)


@case(debug=True)
def from_higher_address(node: Node) -> None:
    connect(node, not node.first)


def cross(node: Node) -> int:
    """Connect from both ends over a slow wire. Returns how often requests met."""
    link = node.fresh_link()
    counters = info.Counters()
    delay_ms = node.scaled(100, 200)
    node.sync()
    origin = time.monotonic()
    with wire.delayed(delay_ms):
        # One node may be much slower, and a sync over the slow wire would leave them a delay apart.
        ready = time.monotonic() - origin
        start = origin + max(ready, node.swap(ready)) + 2 * delay_ms / 1000
        time.sleep(max(0, start - time.monotonic()))
        traffic.send(link, SIZES)
        check.wait_until(
            lambda: counters[info.counter("connect_raced")] or sockets.has_message(link.sock)
        )
    traffic.receive(link, SIZES)
    node.sync()
    expect_one_connection(link)
    raced = counters[info.counter("connect_raced")]
    return raced + node.swap(raced)


@case(debug=True, seconds=60)
def crossed(node: Node) -> None:
    """Every round must deliver, but only one in which the requests did cross ends the case."""
    check.that(any(cross(node) for _ in range(5)), "the requests crossed in some round")
