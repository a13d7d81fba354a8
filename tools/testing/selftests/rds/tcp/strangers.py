# SPDX-License-Identifier: GPL-2.0
"""A stranger who connects to the port costs little, for a short time, and disturbs nothing."""

import random
import resource
import socket
from functools import partial

from lib import abi, check, info, module, sockets, sysctl, traffic
from lib.case import case
from lib.config import native, tcp, with_rust
from lib.node import Node
from tcp import frames
from tcp.frames import Frame
from tcp.neighbour import is_closed, neighbour

# The streams from one address that may wait.
PER_ADDRESS = 32
HEADER = Frame(1, 5, 5, b"forged").encode()
RUBBISH = (b"GET / HTTP/1.1\r\n" * 9, bytes(5000), random.Random(traffic.SEED).randbytes(5000))


def call(host: str, data: bytes) -> socket.socket:
    stream = socket.create_connection((host, abi.TCP_PORT))
    stream.sendall(data)
    return stream


def ends_of_streams(node: Node) -> set[tuple[int, int]]:
    return {(stream.local[1], stream.remote[1]) for stream in info.streams(node.peer_host)}


@case(with_rust, tcp, debug=True)
def from_a_peers_own_address_disturb_no_link(node: Node) -> None:
    link = traffic.establish(node, node.link())
    # A C peer's lanes may be coming up still.
    lanes = 1 if native(node.config) else 8
    check.wait_until(lambda: len(ends_of_streams(node)) == lanes)
    if node.acts:
        sysctl.put("connect_timeout_ms", 1000)
    counters, before = info.Counters(), ends_of_streams(node)
    node.sync()
    strangers = []
    if not node.acts:
        openings = b"", HEADER[:20], frames.HELLO.encode(), *RUBBISH
        strangers = [call(node.peer_host, data) for data in openings]
        call(node.peer_host, b"").close()
    traffic.both_ways(node, link, traffic.mixed_sizes(node.scaled(100, 20), 64 * abi.KIB))
    for stream in strangers:
        check.wait_until(partial(is_closed, stream))
    node.sync()
    check.equal(ends_of_streams(node), before, "the streams of the link")
    if node.acts:
        check.equal(counters["tcp_stream_expired"], 2, "streams that were out of time")
        check.that(counters["tcp_stream_refused"] >= 4, "the others were refused")


@case(native, tcp, local=True, debug=True)
def crowd_is_bounded_and_gets_no_connection(node: Node) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, 4096))
    sysctl.put("connect_timeout_ms", 60_000)
    with neighbour() as peer:
        sock, counters = node.bind(peer.near, 5), info.Counters()
        crowd = [peer.call() for _ in range(3 * PER_ADDRESS)]
        counters.wait_for("tcp_stream_expired", 2 * PER_ADDRESS)
        check.wait_until(lambda: sum(map(is_closed, crowd)) == 2 * PER_ADDRESS)
        check.equal(info.connections_between(peer.near, peer.host), [], "connections")
        with peer.call() as real:
            real.sendall(HEADER)
            check.equal(sock.recv(100), b"forged", "what a peer sends from behind the crowd")


@case(native, tcp, debug=True)
def sound_frames_do_not_take_over_from_a_native_peer(node: Node) -> None:
    """A process on the lower node speaks as the C module would, before and through resets."""
    link = node.fresh_link()
    target = node.bind(link.hosts[0], 5)
    counters = info.Counters()
    node.sync()
    if node.first:
        impostor = socket.create_connection((link.peer[0], abi.TCP_PORT), None, (link.hosts[0], 0))
        impostor.sendall(HEADER)
    else:
        counters.wait_for("tcp_connect_unproven")
    node.sync()
    for _ in range(3):
        traffic.both_ways(node, link, [100] * 5)
        module.reset(*link.hosts)
    traffic.both_ways(node, link, [100] * 5)
    check.equal(counters["tcp_connect_classic"], 0, "classic links")
    check.that(not sockets.has_message(target), "the forged message has not come")
