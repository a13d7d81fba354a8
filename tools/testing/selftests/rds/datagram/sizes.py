# SPDX-License-Identifier: GPL-2.0
"""Messages of every size class arrive whole and in order."""

from lib import abi, sysctl, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.node import Node

FRAGMENT_ENDS = (abi.PAGE, 2 * abi.PAGE, 3 * abi.PAGE, sysctl.NATIVE_FRAME, 2 * sysctl.NATIVE_FRAME)
# Headers shorten a frame's payload by no more than this.
HEADROOM = 160
LARGE = [64 * KIB - 1, 64 * KIB, 64 * KIB + 1, MIB - 1, MIB]


def around_boundaries(step: int) -> list[int]:
    below = [end - gap for end in FRAGMENT_ENDS for gap in range(HEADROOM, 1, -step)]
    return below + [end + offset for end in FRAGMENT_ENDS for offset in (-1, 0, 1)]


@case()
def small(node: Node) -> None:
    """Every length up to and past the devices' inline limits."""
    traffic.one_way(node, node.link(), range(600), node.first)


@case(debug=True)
def fragment_boundaries(node: Node) -> None:
    traffic.one_way(node, node.link(), around_boundaries(node.scaled(1, 48)), node.first)


@case(debug=True)
def large(node: Node) -> None:
    traffic.one_way(node, node.link(), node.scaled(LARGE, [64 * KIB + 1, MIB]), node.first)


@case(debug=True)
def one_at_a_time(node: Node) -> None:
    """A lone message takes another path than one in a burst, and has nothing to push it out."""
    link = node.link()
    step, large = node.scaled((8, LARGE), (80, [64 * KIB + 1]))
    for index, size in enumerate([0, 1, *range(8, 600, step), *around_boundaries(step), *large]):
        traffic.round_trip(link, node.first, traffic.payload(index, size))


@case(debug=True)
def both_directions_at_once(node: Node) -> None:
    sizes = traffic.mixed_sizes(node.scaled(500, 60), 128 * KIB)
    traffic.both_ways(node, node.link(sndbuf=256 * KIB), sizes)


@case(debug=True)
def among_control_frames(node: Node) -> None:
    """Large messages share the connection with congestion updates and pings."""
    link = node.link(sndbuf=256 * KIB, rcvbuf=64 * KIB)
    pinger = node.bind()
    sizes = [200 * KIB + 1] * node.scaled(16, 3)
    traffic.both_ways(node, link, sizes, after=lambda _: traffic.ping(pinger, node.peer_host))
