# SPDX-License-Identifier: GPL-2.0
"""A reader that polls the completion queue itself behaves as one that sleeps."""

import socket
from errno import EAGAIN, EINTR

from lib import check, device, info, raw, sysctl, traffic
from lib.abi import KIB
from lib.background import Background
from lib.case import case
from lib.config import native, with_rust
from lib.node import Link, Node

SO_BUSY_POLL = 46
BUSY_READ = "/proc/sys/net/core/busy_read"
# No case lasts for so many microseconds.
FOR_EVER = 1_000_000_000


def polling(link: Link, microseconds: int) -> Link:
    link.sock.setsockopt(socket.SOL_SOCKET, SO_BUSY_POLL, microseconds)
    return link


def frames_polled_in_echoes(node: Node, link: Link) -> int:
    counters = info.Counters()
    for index in range(node.scaled(100, 30)):
        traffic.round_trip(link, node.first, traffic.payload(index, 64))
    return counters["ib_rx_busy_polled"]


@case(native, debug=True)
def only_a_socket_that_asks_polls(node: Node) -> None:
    link = traffic.establish(node, node.link())
    check.equal(frames_polled_in_echoes(node, link), 0, "polls by default")
    check.that(frames_polled_in_echoes(node, polling(link, FOR_EVER)), "the option polls")


@case(native)
def busy_read_is_the_default_of_new_sockets(node: Node) -> None:
    with sysctl.changed(BUSY_READ, FOR_EVER):
        link = node.link()
    check.that(frames_polled_in_echoes(node, traffic.establish(node, link)), "it polls")


@case(with_rust, debug=True)
def streams_stay_whole_and_in_order(node: Node) -> None:
    link = polling(traffic.establish(node, node.link()), 200)
    traffic.both_ways(node, link, traffic.mixed_sizes(node.scaled(300, 40), 64 * KIB))


@case(native, debug=True)
def ends_at_a_signal_and_at_once_without_blocking(node: Node) -> None:
    link = polling(traffic.establish(node, node.link()), FOR_EVER)
    with check.fails(EAGAIN):
        link.sock.recv(1, socket.MSG_DONTWAIT)

    def read() -> None:
        with check.fails(EINTR):
            raw.recv(link.sock, 1)

    reader = Background(read)

    def has_ended() -> bool:
        reader.interrupt()
        return reader.done

    check.wait_until(has_ended)
    reader.result()


@case(native, debug=True, seconds=90)
def does_not_hold_up_the_removal_of_the_device(node: Node) -> None:
    link = polling(traffic.establish(node, node.link()), FOR_EVER)
    if node.acts:
        reader = Background(lambda: traffic.receive_one(link, b"afterwards"))
        device.remove()
        device.add()
        node.tell()
        reader.result()
    else:
        node.hear()
        traffic.send_one(link, b"afterwards")
