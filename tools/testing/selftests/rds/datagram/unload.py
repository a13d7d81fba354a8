# SPDX-License-Identifier: GPL-2.0
"""Unloading succeeds in every state, and waits for nobody.

The deadlines are below the time-outs of the connection manager (74 s) and of TCP (127 s), so an
unload that waits for one of those fails.
"""

import os

from lib import addresses, check, info, lab, module, sysctl, traffic, wire
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import against_c, in_lab, native, tcp, with_rust
from lib.lab import ABSENT
from lib.node import Link, Node

UNLOAD_SECONDS = 40


def close_and_unload(node: Node) -> None:
    node.close_sockets()
    module.unload()


def reload_and_talk(node: Node) -> None:
    if node.acts:
        module.load()
    traffic.both_ways(node, traffic.establish(node, node.link()), [0, 100, 40000])


@case(native, local=True)
def refused_while_a_socket_is_open(node: Node) -> None:
    sock = node.bind()
    check.that(not lab.succeeds(f"modprobe -r {lab.setting('MODULE')}"), "unloading is refused")
    traffic.ping(sock, node.host)


@case(with_rust, debug=True, seconds=120)
def repeatedly_with_the_peer_sending(node: Node) -> None:
    size, cycles = 20 * KIB, node.scaled(4, 2)
    link = node.link(sndbuf=64 * KIB)
    if not node.acts:
        with traffic.Flood(link, size):
            node.hear()
        return
    port = link.sock.getsockname()[1]
    for _ in range(cycles):
        for _ in range(5):
            traffic.receive_one(link, traffic.payload(0, size))
        close_and_unload(node)
        module.load()
        link = Link(node.bind(port=port), link.peer)
        if tcp(node.config) and against_c(node.config):
            # A C node with the higher address asks to be called only once, and when it sends.
            traffic.ping(node.bind(), node.peer_host)
    traffic.receive_one(link, traffic.payload(0, size))
    link.sock.close()
    node.tell()


def tiny_link(node: Node) -> Link:
    sysctl.size_rings(
        send_ring=0 if native(node.config) else sysctl.SMALLEST_SEND_RING + 2,
        window=sysctl.SMALLEST_WINDOW,
        signal_interval=sysctl.LONGEST_SIGNAL_INTERVAL,
    )
    return traffic.establish(node, node.fresh_link())


def throttle(node: Node, link: Link) -> None:
    counters = info.Counters()
    traffic.send_one(link, traffic.payload(0, MIB))
    counters.wait_for("ib_tx_throttle" if native(node.config) else "ib_tx_ring_full")


@case(with_rust, seconds=UNLOAD_SECONDS)
def throttled_with_the_peer_alive(node: Node) -> None:
    link = tiny_link(node)
    if node.acts:
        # At this pace the message outlasts the start of the unload by many seconds.
        with wire.delayed(200):
            throttle(node, link)
            close_and_unload(node)
    reload_and_talk(node)


@case(with_rust, debug=True, seconds=UNLOAD_SECONDS)
def throttled_with_the_peer_gone(node: Node) -> None:
    link = tiny_link(node)
    if node.acts:
        with wire.cut():
            throttle(node, link)
            close_and_unload(node)
    reload_and_talk(node)


@case(native, debug=True, seconds=UNLOAD_SECONDS)
def while_connecting(node: Node) -> None:
    """One peer's address does not resolve; the other's does, but the request goes unanswered."""
    if node.acts:
        sock = node.bind(addresses.fresh())
        with wire.cut():
            dropped = wire.packets_dropped()
            sock.sendto(b"never sent", (node.peer_host, 4000))
            check.wait_until(lambda: wire.packets_dropped() > dropped)
            sock.sendto(b"never sent", (ABSENT, 4000))
            close_and_unload(node)
    reload_and_talk(node)


@case(with_rust, debug=True)
def drain_with_unsignaled_sends(node: Node) -> None:
    """Unloading takes the counters along, so a reset shows the drain that both go through."""
    sysctl.size_rings(signal_interval=sysctl.LONGEST_SIGNAL_INTERVAL)
    link = traffic.establish(node, node.fresh_link())
    counters = info.Counters()
    for message in (traffic.payload(0, 64), traffic.payload(1, 40 * KIB)):
        if node.acts:
            with wire.delayed(100):
                progress = info.Counters()
                traffic.send_one(link, message)
                progress.wait_for("ib_tx_posted")
                module.reset(*link.hosts)
                progress.wait_for("conn_reset")
        else:
            traffic.receive_one(link, message)
        traffic.establish(node, link)
    if node.acts:
        counters.expect_risen("ib_drain_unsignaled")


@case(native, in_lab, local=True, debug=True)
def load_fails_while_c_holds_the_family(node: Node) -> None:
    module.unload()
    # The core alone, which can have no connection and so is safe to unload.
    lab.run("modprobe rds")
    with open("/dev/kmsg", "rb", buffering=0) as log:
        os.lseek(log.fileno(), 0, os.SEEK_END)
        os.set_blocking(log.fileno(), False)
        check.that(not lab.succeeds(f"modprobe {lab.setting('MODULE')}"), "loading is refused")
        messages = b"".join(iter(lambda: log.read(8192), None))
    check.that(b"rds.ko" in messages, f"the kernel log names rds.ko: {messages!r}")
    check.that(not module.loaded(), "the module is not loaded")
    lab.run("modprobe -r rds")
    module.load()
    traffic.ping(node.bind(), node.host)
