# SPDX-License-Identifier: GPL-2.0
"""A peer that speaks the C module's protocol by script, to do at will what that does rarely."""

import fcntl
import socket
import sys
import termios
from errno import ENOBUFS
from functools import partial

from lib import abi, check, info, module, sockets, sysctl, traffic
from lib.case import case
from lib.config import native, tcp
from lib.node import Link, Node
from tcp import frames
from tcp.frames import RESENT, Frame
from tcp.neighbour import Neighbour, is_closed, neighbour

PORT = 4000
FIRST_SOURCE_PORT = 40000


def link_to(node: Node, peer: Neighbour, rcvbuf: int = abi.MIB) -> Link:
    return Link(node.bind(peer.near, PORT, rcvbuf=rcvbuf), (peer.host, PORT))


def message(sequence: int, text: bytes, flags: int = 0) -> Frame:
    return Frame(sequence, PORT, PORT, text, flags)


def expect(link: Link, *texts: bytes) -> None:
    for text in texts:
        traffic.receive_one(link, text)
    check.that(not sockets.has_message(link.sock), "nothing else has come")


def end(peer: Neighbour, *streams: socket.socket) -> None:
    for stream in streams:
        frames.abort(stream)
    check.wait_until(lambda: not info.streams(peer.host))


@case(native, tcp, local=True, debug=True)
def frames_are_split_at_every_byte(node: Node) -> None:
    with neighbour() as peer:
        link, stream = link_to(node, peer), peer.call(FIRST_SOURCE_PORT)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        long = traffic.payload(1, 4200)
        script = frames.probe(1, 7), message(2, b""), message(3, b"short"), message(4, long)
        for byte in b"".join(frame.encode() for frame in script):
            stream.send(bytes([byte]))
        expect(link, b"", b"short", long)
        stream.send(message(5, bytes(100)).encode()[:60])
        check.wait_until(lambda: [s.awaited for s in info.streams(peer.host)] == [(0, 88)])


@case(native, tcp, local=True, debug=True)
def each_lane_knows_its_duplicates_until_a_restart(node: Node) -> None:
    with neighbour() as peer:
        link = link_to(node, peer)
        lanes = [peer.call(FIRST_SOURCE_PORT + lane) for lane in (0, 3)]
        frames.write(lanes[0], frames.probe(1, 7), message(50, b"a"))
        answer = frames.read_for(lanes[0], 1)
        check.equal(answer.extensions[:4] + answer.extensions[8:9], b"\5\0\x08\6\x08", "answer")
        frames.write(lanes[1], message(9, b"b"))
        expect(link, b"a", b"b")
        end(peer, *lanes)
        # They come back in the other order.
        lanes = [peer.call(FIRST_SOURCE_PORT + 8 + lane) for lane in (3, 0)]
        frames.write(lanes[0], message(9, b"b", RESENT), message(10, b"c", RESENT))
        expect(link, b"c")
        frames.write(lanes[1], message(50, b"a", RESENT), message(51, b"d", RESENT))
        expect(link, b"d")
        frames.write(lanes[1], frames.probe(1, 8, flags=RESENT), message(2, b"e", RESENT))
        expect(link, b"e")
        frames.write(lanes[0], message(1, b"f", RESENT))
        expect(link, b"f")


@case(native, tcp, local=True)
def older_peer_names_no_lane_by_its_port(node: Node) -> None:
    with neighbour() as peer:
        link, stream = link_to(node, peer), peer.call(FIRST_SOURCE_PORT + 5)
        frames.write(stream, frames.probe(1, 7, names_lanes=False), message(2, b"a"))
        check.equal(frames.read_for(stream, 1).extensions[0], 6, "an answer that offers no lanes")
        traffic.send_one(link, b"reply")
        check.equal(frames.read_for(stream, PORT).payload, b"reply")
        end(peer, stream)
        stream = peer.call(FIRST_SOURCE_PORT + 2)
        frames.write(stream, message(2, b"a", RESENT), message(3, b"b", RESENT))
        expect(link, b"a", b"b")


@case(native, tcp, local=True, debug=True)
def higher_peer_is_called_back_on_every_lane(node: Node) -> None:
    with neighbour(is_lower=False) as peer:
        link, listener = link_to(node, peer), peer.listen()
        request = peer.call()
        request.shutdown(socket.SHUT_WR)
        check.wait_until(lambda: is_closed(request))
        stream, (_, port) = listener.accept()
        check.equal((port % 8, frames.read(stream)), (0, frames.HELLO), "lane and first frame")
        frames.write(stream, frames.congestion_map(PORT), frames.probe(1, 7))
        others = [listener.accept() for _ in range(7)]
        check.equal(sorted(port % 8 for _, (_, port) in others), list(range(1, 8)), "lanes")
        check.equal(traffic.try_send(link, b""), ENOBUFS, "errno")
        frames.write(others[3][0], frames.congestion_map(), message(1, b"clear"))
        expect(link, b"clear")
        traffic.send_one(link, b"first")
        check.equal(
            frames.read_for(stream, PORT), message(1, b"first")._replace(extensions=bytes(16))
        )
        check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
        # It has nothing to say, and yet calls more often than an idle connection would.
        frames.abort(stream)
        for _ in range(10):
            frames.abort(listener.accept()[0])


@case(native, tcp, local=True, debug=True, seconds=90)
def full_receiver_stops_reading_and_a_reset_loses_nothing(node: Node) -> None:
    """The peer ignores congestion, and forgets whatever TCP has acknowledged."""
    sysctl.put("ib/max_recv_allocation", 64)
    with neighbour() as peer:
        link, stream = link_to(node, peer, rcvbuf=64 * abi.KIB), peer.call(FIRST_SOURCE_PORT)
        counters, size, written = info.Counters(), 16 * abi.KIB, 0
        frames.write(stream, frames.probe(0, 7))
        stream.setblocking(False)
        data = b"".join(message(1 + n, traffic.payload(n, size)).encode() for n in range(400))

        def has_stalled() -> int:
            nonlocal written
            written += write_some(stream, data[written:])
            return counters["tcp_rx_stalled"] > 1

        check.wait_until(has_stalled)
        check.equal(len(info.streams(peer.host)), 1, "streams that are still open")
        acknowledged = written - unacknowledged(stream)
        check.that(acknowledged // (48 + size) > counters["recv_queued"], "whole messages wait")
        module.reset(peer.near, peer.host)
        counters.wait_for("conn_reset")
        for number in range(acknowledged // (48 + size)):
            traffic.receive_one(link, traffic.payload(number, size))


def write_some(stream: socket.socket, data: bytes) -> int:
    try:
        return stream.send(data)
    except BlockingIOError:
        return 0


def unacknowledged(stream: socket.socket) -> int:
    return int.from_bytes(fcntl.ioctl(stream, termios.TIOCOUTQ, bytes(4)), sys.byteorder)


@case(native, tcp, local=True)
def half_a_message_and_a_long_one_end_their_link(node: Node) -> None:
    sysctl.put("peer_timeout_ms", 500)
    with neighbour() as peer:
        link, counters = link_to(node, peer), info.Counters()
        too_long = message(2, bytes(abi.MAX_MESSAGE + 1)).encode()[:48]
        for ending, counter in (
            (too_long, "recv_protocol_error"),
            (too_long[:20], "tcp_peer_timeout"),
        ):
            stream = peer.call(FIRST_SOURCE_PORT + 8 * counters["conn_reset"])
            stream.sendall(message(1, b"whole").encode() + ending)
            check.wait_until(partial(is_closed, stream))
            counters.wait_for(counter)
            expect(link, b"whole")
