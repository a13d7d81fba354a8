# SPDX-License-Identifier: GPL-2.0
"""Streams go on, once and in order, when what is under them fails."""

import time
from contextlib import AbstractContextManager

from lib import abi, check, device, info, lab, module, paths, traffic, wire
from lib.case import case
from lib.config import native, rdma, rxe, two_links
from lib.node import Node
from paths.pair import Pair

_ADDRESS_DOWN = "the address has gone, or its interface is down"


def _there_and_back(pair: Pair, fault: AbstractContextManager[None]) -> str:
    """Returns why this guest says that the connection left its first path."""
    node, link = pair.node, pair.set_up()
    counters = info.Counters()
    with pair.flowing(link) as flow:
        with fault:
            pair.expect_flow_on(flow, pair.second)
            check.wait_until(lambda: pair.state(pair.first) != paths.UP)
            there = paths.switches(pair.host)[0]
            # A program that starts now binds to the same address.
            traffic.establish(node, pair.link())
        pair.expect_flow_on(flow, pair.first)
    back = paths.switches(pair.host)[0]
    check.equal((there.old, there.new), (pair.first, pair.second), "switch at the fault")
    check.equal((back.old, back.new), (pair.second, pair.first), "switch after it")
    planned = "a better path is up" if node.first else "the peer has moved the connection"
    check.equal(back.cause, planned, "cause of the return")
    counters.expect_risen("path_failed", "path_failover", "path_moved")
    return there.cause


@case(native, two_links, debug=True)
def port_goes_down(node: Node) -> None:
    pair = Pair(node)
    cause = _there_and_back(pair, pair.by(1, pair.own.down()))
    check.equal(cause, _ADDRESS_DOWN if node.first else "the peer has failed over", "cause")


@case(native, two_links, rdma, debug=True)
def device_is_removed(node: Node) -> None:
    pair = Pair(node)
    _there_and_back(pair, pair.by(2, pair.own.without_device()))


@case(native, two_links, debug=True)
def address_is_deleted(node: Node) -> None:
    pair = Pair(node)
    cause = _there_and_back(pair, pair.by(2, pair.own.without_address()))
    if not node.first:
        check.equal(cause, _ADDRESS_DOWN, "cause")


@case(native, two_links, debug=True)
def silent_both_ways(node: Node) -> None:
    pair = Pair(node)
    cause = _there_and_back(pair, pair.own.mute())
    check.that("the path is silent" in (cause, node.swap(cause)), "one end names the silence")


@case(native, two_links)
def silent_from_the_lower_address(node: Node) -> None:
    pair = Pair(node)
    _there_and_back(pair, pair.by(1, pair.own.mute()))


@case(native, two_links)
def silent_from_the_higher_address(node: Node) -> None:
    pair = Pair(node)
    _there_and_back(pair, pair.by(2, pair.own.mute()))


@case(native, two_links, debug=True)
def packets_are_stuck_in_a_queue(node: Node) -> None:
    """rxe cannot destroy a queue pair until they are freed."""
    pair = Pair(node)
    _there_and_back(pair, pair.own.stuck())


@case(native, two_links)
def over_ipv6(node: Node) -> None:
    pair = Pair(node, ipv6=True)
    _there_and_back(pair, pair.own.mute())


@case(native, two_links, rdma)
def first_message_of_a_connection(node: Node) -> None:
    """The peer is known from another TOS. The first path dies while nothing is being sent."""
    pair = Pair(node)
    pair.set_up()
    # The first path then has the fewest connections, so that the next would take it.
    traffic.establish(node, pair.link(tos=1))
    pair.until_on(pair.second, tos=1)
    link = pair.link(tos=2)
    with pair.own.mute():
        node.sync()
        traffic.establish(node, link)
        check.equal(pair.active()[2], pair.second, "path")
        node.sync()


@case(native, two_links, rdma, debug=True)
def to_tcp_and_back(node: Node) -> None:
    """The devices go one after the other, and then the first link too."""
    pair = Pair(node)
    link = pair.set_up(tcp=True)
    check.equal(lab.read(module.TCP_PARAMETER), "N", "RDS over TCP")
    with pair.flowing(link) as flow:
        with pair.by(1, pair.own.without_device()):
            pair.expect_flow_on(flow, pair.second)
            with pair.by(2, pair.other.without_device()):
                pair.expect_flow_on(flow, pair.first._replace(over_tcp=True))
                with pair.own.mute():
                    pair.expect_flow_on(flow, pair.second._replace(over_tcp=True))
            pair.expect_flow_on(flow, pair.second)
        pair.expect_flow_on(flow, pair.first)


@case(native, two_links, rdma)
def to_tcp_without_an_alternate(node: Node) -> None:
    pair = Pair(node)
    paths.set_group(pair.host, tcp=True)
    link = traffic.establish(node, pair.link())
    pair.until_all_answer(2)
    with pair.flowing(link) as flow, pair.own.without_device():
        pair.expect_flow_on(flow, pair.first._replace(over_tcp=True))


@case(native, two_links, rxe)
def from_roce_to_iwarp(node: Node) -> None:
    pair = Pair(node)
    with pair.other.without_device():
        lab.run("modprobe siw")
        pair.other.add_device("siw")
        node.sync()
        _there_and_back(pair, pair.own.mute())
        device.remove(pair.other.device)


@case(native, two_links)
def return_is_held_back_longer_each_time(node: Node) -> None:
    pair = Pair(node)
    link = pair.set_up()
    with pair.flowing(link) as flow:
        for hold_ms in (2000, 4000):
            with pair.own.mute():
                pair.expect_flow_on(flow, pair.second)
                check.wait_until(lambda: pair.state(pair.first) != paths.UP)
                node.sync()
                healed = time.monotonic()
            pair.until_on(pair.first)
            if node.first:
                waited_ms = (time.monotonic() - healed) * 1000
                check.that(waited_ms >= hold_ms, f"{waited_ms:.0f} ms are at least {hold_ms}")
            pair.expect_flow_on(flow, pair.first)


@case(native, two_links)
def every_path_fails_and_the_second_returns(node: Node) -> None:
    pair = Pair(node)
    link = pair.set_up()
    with pair.flowing(link) as flow, pair.own.mute():
        pair.expect_flow_on(flow, pair.second)
        if node.first:
            with pair.other.mute():
                check.wait_until(
                    lambda: {pair.state(pair.first), pair.state(pair.second)} == {paths.DOWN}
                )
        pair.expect_flow_on(flow, pair.second)


@case(native, two_links, seconds=60)
def long_message_on_slow_paths(node: Node) -> None:
    """The probes wait behind it, so that whichever path has it looks silent."""
    pair = Pair(node)
    link = pair.set_up()
    with wire.paced(4000, pair.own.netdev), wire.paced(4000, pair.other.netdev):
        node.sync()
        traffic.one_way(node, link, [abi.MIB], node.first)


@case(native, two_links, debug=True)
def peer_restarts(node: Node) -> None:
    """It has lost the key, so the two meet on the first path again."""
    pair = Pair(node)
    pair.set_up()
    for guest in (1, 2):
        if node.first == (guest == 1):
            node.close_sockets()
            module.unload()
            module.load()
        node.sync()
        link = pair.set_up()
    with pair.flowing(link) as flow, pair.own.mute():
        pair.expect_flow_on(flow, pair.second)
