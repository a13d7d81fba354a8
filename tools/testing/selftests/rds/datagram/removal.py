# SPDX-License-Identifier: GPL-2.0
"""The RDMA device goes away under open sockets, without their help, and comes back."""

from errno import EADDRNOTAVAIL

from faults.gid_release_bug import remove_past_starved
from lib import check, device, require, sockets, traffic, wire
from lib.abi import KIB
from lib.background import Background
from lib.case import case
from lib.config import siw, with_rust
from lib.lab import ABSENT
from lib.node import Node


@case(with_rust, seconds=90)
def in_mid_stream(node: Node) -> None:
    link = node.link(sndbuf=128 * KIB)

    def replace_device(index: int) -> None:
        if node.acts and index == 10:
            device.remove()
            device.add()

    sizes = traffic.mixed_sizes(200, 128 * KIB)
    traffic.both_ways(node, link, sizes, after=replace_device)


@case(with_rust, debug=True, seconds=90)
def with_blocked_callers_and_the_peer_gone(node: Node) -> None:
    link = traffic.establish(node, node.link(sndbuf=64 * KIB))
    sizes = [40 * KIB] * 6
    if not node.acts:
        traffic.receive(link, sizes)
        traffic.send(link, sizes)
        return
    # A connection that is still being made must not hold the device either.
    node.bind().sendto(b"never sent", (ABSENT, 4000))
    with wire.cut():
        callers = [
            Background(lambda: traffic.send(link, sizes)),
            Background(lambda: traffic.receive(link, sizes)),
        ]
        for caller in callers:
            caller.wait_until_asleep()
        device.remove()
        check.that(not device.present(), "the device is gone")
    with check.fails(EADDRNOTAVAIL, "bind with no device"):
        node.bind()
    for caller in callers:
        caller.wait_until_asleep()
    device.add()
    for caller in callers:
        caller.result()


@case(with_rust, siw, local=True, seconds=90)
def overtakes_the_last_user_of_an_id(node: Node) -> None:
    require.kernel_change("starve a CPU")

    def bind() -> None:
        with sockets.unbound() as sock:
            sock.bind((node.host, 0))

    for _ in range(4):
        remove_past_starved(bind)
        device.add()
