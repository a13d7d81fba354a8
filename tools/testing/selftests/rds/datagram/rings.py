# SPDX-License-Identifier: GPL-2.0
"""Ring and window sizes, selective signaling, and the throttled tail."""

import select
from errno import EINVAL

from lib import check, info, sockets, sysctl, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import against_c, native, signals_long_sends, two_kernels, with_rust
from lib.node import Node
from lib.sysctl import LONGEST_SIGNAL_INTERVAL, NATIVE_FRAME, SMALLEST_SEND_RING, SMALLEST_WINDOW

# Send ring, window, signaling interval.
GEOMETRIES = (
    (SMALLEST_SEND_RING, SMALLEST_WINDOW, LONGEST_SIGNAL_INTERVAL),
    (7, SMALLEST_WINDOW + 1, 5),
    (SMALLEST_SEND_RING, 64, 1),
    (SMALLEST_SEND_RING + 1, SMALLEST_WINDOW + 2, 2),
    (256, SMALLEST_WINDOW, 16),
    (16, 16, 16),
    (17, 15, LONGEST_SIGNAL_INTERVAL),
)


@case(native, local=True)
def sizes_out_of_range_are_refused(node: Node) -> None:
    for name, good, bad in (
        ("ib/max_send_wr", SMALLEST_SEND_RING, SMALLEST_SEND_RING - 1),
        ("ib/max_recv_wr", SMALLEST_WINDOW, SMALLEST_WINDOW - 1),
        ("ib/max_unsignaled_wr", 1, 0),
        ("ib/max_unsignaled_wr", LONGEST_SIGNAL_INTERVAL, LONGEST_SIGNAL_INTERVAL + 1),
    ):
        sysctl.put(name, good)
        with check.fails(EINVAL, f"{name} = {bad}"):
            sysctl.put(name, bad)
        check.equal(sysctl.get(name), good, name)


@case(with_rust, seconds=90)
def sweep(node: Node) -> None:
    """Bursts and messages of one frame fewer than a ring holds, as many, and one more."""
    frame = NATIVE_FRAME - 256 if native(node.config) else 4096
    for send_ring, window, interval in GEOMETRIES:
        print(f"send ring {send_ring}, window {window}, signaling interval {interval}")
        sysctl.size_rings(send_ring, window, interval)
        link = traffic.establish(node, node.fresh_link())
        tightest = min(send_ring, window)
        for frames in (tightest - 1, tightest, tightest + 1):
            for sending in (node.first, not node.first):
                traffic.one_way(node, link, [frame] * frames, sending)
                traffic.one_way(node, link, [frame * frames], sending)
        traffic.both_ways(node, link, traffic.mixed_sizes(40, 128 * KIB))


def send_long_message_then_nothing(node: Node, stop: str) -> None:
    size = node.scaled(MIB, 256 * KIB)
    link = traffic.establish(node, node.fresh_link(sndbuf=size))
    if not node.acts:
        traffic.receive_one(link, traffic.payload(0, size))
        return
    counters = info.Counters()
    traffic.send_one(link, traffic.payload(0, size))
    # The message fills the socket, so there is room again only once it is acknowledged.
    sockets.wait_for(link.sock, select.POLLOUT)
    counters.expect_risen(stop, "ib_tx_throttle_signaled")


@case(native, debug=True)
def tail_throttled_by_credits(node: Node) -> None:
    sysctl.size_rings(window=SMALLEST_WINDOW, signal_interval=LONGEST_SIGNAL_INTERVAL)
    send_long_message_then_nothing(node, "ib_tx_throttle")


@case(with_rust)
def tail_throttled_by_ring_slots(node: Node) -> None:
    sysctl.size_rings(send_ring=SMALLEST_SEND_RING, signal_interval=LONGEST_SIGNAL_INTERVAL)
    send_long_message_then_nothing(node, "ib_tx_ring_full")


@case(with_rust, two_kernels)
def most_sends_are_not_signaled_but_on_siw(node: Node) -> None:
    link = traffic.establish(node, node.fresh_link())
    counters = info.Counters()
    traffic.one_way(node, link, [MIB] * 8, node.acts)
    if node.acts:
        posted, signaled = counters["ib_tx_posted"], counters["ib_tx_signaled"]
        if signals_long_sends(node.config):
            check.that(2 * signaled > posted, f"most are signaled, not {signaled} of {posted}")
        else:
            check.that(0 < 2 * signaled <= posted, f"few are signaled, not {signaled} of {posted}")


def take_mebibytes_from_c(node: Node, count: int) -> info.Counters:
    """The C peer opens the link, so that it is made for the classic mode."""
    link = node.fresh_links(1)[0]
    traffic.round_trip(link, asking=not node.acts)
    counters = info.Counters()
    node.sync()
    traffic.one_way(node, link, [MIB] * count, not node.acts)
    return counters


@case(against_c)
def fragments_from_a_c_peer_call_no_handler(node: Node) -> None:
    counters = take_mebibytes_from_c(node, 2)
    if node.acts:
        # A message that has come whole takes several runs, for the handler's budget.
        runs, frames = counters["ib_tasklet_call"], counters["ib_rx_cq_event"]
        check.that(
            0 < 4 * runs < frames, f"few runs of the handler, not {runs} for {frames} frames"
        )


@case(against_c)
def message_from_a_c_peer_fills_the_ring(node: Node) -> None:
    """Only the last of its 256 fragments is a solicited event."""
    for receives in (255, 256):
        sysctl.size_rings(window=receives)
        take_mebibytes_from_c(node, 2)
