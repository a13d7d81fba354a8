# SPDX-License-Identifier: GPL-2.0
"""Native mode: no SEND without a receive, packing on a busy link, and silence on an idle one."""

import time

from lib import check, device, info, module, sysctl, traffic, wire
from lib.abi import KIB
from lib.case import case
from lib.config import native, rxe, two_kernels
from lib.node import Node

SILENCE_SECONDS = 1.5


def not_ready_events(node: Node) -> int:
    names = ("rcvd_rnr_err", "send_rnr_err") if rxe(node.config) else ()
    return sum(device.rxe_counter(name) for name in names)


def silent() -> bool:
    counters, packets = info.Counters(), wire.packets_sent()
    time.sleep(SILENCE_SECONDS)
    return counters["ib_tx_posted"] == 0 and wire.packets_sent() == packets


def flood_then_idle(node: Node, window: int) -> None:
    """A SEND that finds no receive is counted by rxe, and ends the connection on siw."""
    module.restart_both(node)
    sysctl.size_rings(window=window)
    counters, events = info.Counters(), not_ready_events(node)
    link = node.link()
    # The first burst is waiting when the connection comes up.
    traffic.one_way(node, link, [20 * KIB] * node.scaled(100, 20), node.first)
    traffic.both_ways(node, link, [100 * KIB] * node.scaled(20, 4))
    traffic.both_ways(node, link, traffic.mixed_sizes(node.scaled(600, 60), 8 * KIB))
    check.wait_until(silent)
    node.sync()
    # The window may have shrunk meanwhile.
    traffic.both_ways(node, link, [20 * KIB] * node.scaled(50, 10))
    check.equal(not_ready_events(node), events, "receiver-not-ready events")
    check.equal(counters["ib_connect_native"], 1, "connections made")
    check.equal(counters["conn_reset"], 0, "connections dropped")


@case(native, seconds=60)
def default_window_is_never_overrun_and_falls_silent(node: Node) -> None:
    flood_then_idle(node, 0)


@case(native, debug=True, seconds=60)
def smallest_window_is_never_overrun_and_falls_silent(node: Node) -> None:
    flood_then_idle(node, sysctl.SMALLEST_WINDOW)


@case(native, two_kernels)
def busy_link_packs_small_messages(node: Node) -> None:
    """The delay keeps the link busy, however slowly this process sends."""
    link = traffic.establish(node, node.fresh_link())
    sizes = [64] * 2000
    if not node.first:
        traffic.one_way(node, link, sizes, sending=False)
        return
    counters = info.Counters()
    with wire.delayed(100):
        traffic.one_way(node, link, sizes, sending=True)
    packed, posted = counters["ib_tx_packed"], counters["ib_tx_posted"]
    check.that(packed > 0, "messages shared a SEND")
    check.that(posted < len(sizes), f"{len(sizes)} messages took fewer SENDs, not {posted}")


@case(native)
def lone_message_waits_for_no_other(node: Node) -> None:
    link = traffic.establish(node, node.link())
    counters = info.Counters()
    for index in range(200):
        traffic.round_trip(link, node.first, traffic.payload(index, 64))
    check.equal(counters["ib_tx_packed"], 0, "ib_tx_packed")
