# SPDX-License-Identifier: GPL-2.0
"""What a host without the key can do to a connection that has paths."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from faults import fabric, frames
from faults.trace import Trace
from lib import check, info, paths, traffic
from lib.case import case
from lib.config import native, rdma, two_links
from lib.node import Link, Node
from paths.pair import Pair

_JOIN = 48
_MARK = b"\x81\x01"
_PURPOSE, _EPOCH = 11, 12
_FAILOVER = 3
_PLAIN_MONITOR = bytes(8) + _MARK + bytes(14) + b"\x01" + bytes(7) + _MARK + bytes(14)
_ALL_PROTOCOLS = socket.htons(3)
# An address that has not proved to be the peer's gets so many calls, and then one in this time.
_FIRST_CALLS, _CALL_SECONDS = 8, 5


def _own_join(capture: socket.socket) -> bytes | None:
    """The last that this guest has sent as a request over TCP, if any."""
    found = None
    with suppress(BlockingIOError):
        while True:
            packet, (_, _, kind, *_) = capture.recvfrom(2048, socket.MSG_DONTWAIT)
            is_request = packet[22:24] == paths.TCP_PORT.to_bytes(2) and packet[-40:-38] == _MARK
            if kind == socket.PACKET_OUTGOING and is_request:
                found = packet[-_JOIN:]
    return found


def _expect_refusal(source: str, host: str, join: bytes) -> None:
    with socket.create_connection((host, paths.TCP_PORT), source_address=(source, 0)) as stream:
        stream.sendall(join)
        with suppress(ConnectionResetError):
            check.equal(stream.recv(_JOIN), b"", "the reply")


@contextmanager
def _undisturbed(pair: Pair, link: Link) -> Iterator[None]:
    """Neither the connection nor any of its paths changes its state."""
    own = f'local == "{pair.host}"'
    with Trace("state", own) as links, Trace("path", own) as monitors:
        pair.node.sync()
        yield
        pair.node.sync()
        check.equal(links.events() + monitors.events(), [], "events")
    traffic.establish(pair.node, link)


@case(native, two_links, rdma)
def overheard_join_is_of_no_use(node: Node) -> None:
    """Neither again, nor from another address, nor changed into a request to fail over."""
    pair = Pair(node)
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, _ALL_PROTOCOLS) as capture:
        capture.bind((pair.own.netdev, 3))
        link = pair.set_up(tcp=True)
        join = _own_join(capture)
    check.that(any((join, node.swap(join))), "a join has been overheard")
    with _undisturbed(pair, link):
        if join:
            forged = bytearray(join)
            forged[_PURPOSE], forged[_EPOCH] = _FAILOVER, 1
            for source in (pair.host, pair.other.host):
                for request in (join, bytes(forged), _PLAIN_MONITOR):
                    _expect_refusal(source, pair.own.peer, request)


@case(native, two_links, rdma)
def request_without_a_proof_is_refused_while_the_peer_answers(node: Node) -> None:
    """It comes from the peer's address and a privileged port, which one path alone would trust."""
    pair = Pair(node)
    link, counters = pair.set_up(), info.Counters()
    with _undisturbed(pair, link):
        if node.first:
            # The peer in user space makes its queue pairs there.
            os.environ["RDS_RDMA_DEV"] = pair.own.device
            for request in (frames.hello(pair.host, pair.own.peer, 0), _PLAIN_MONITOR):
                accepted = fabric.connect(pair.host, pair.own.peer, frames.PORT, request)
                check.that(not accepted, "the request is rejected")
        else:
            counters.wait_for("path_request_refused", 2)


@case(native, two_links, rdma)
def stranger_at_an_alternate_gets_few_calls(node: Node) -> None:
    """Each guest names an address at which a process listens, and sends each request back."""
    pair = Pair(node)
    with socket.create_server((pair.other.host, paths.TCP_PORT)) as server:
        start = time.monotonic()
        node.sync()
        paths.set_group(pair.host, pair.other.host, tcp=True)
        traffic.establish(node, pair.link())
        for _ in range(_FIRST_CALLS + 1):
            with server.accept()[0] as stream:
                stream.sendall(stream.recv(_JOIN))
        check.that(time.monotonic() - start >= _CALL_SECONDS, "the last call was held back")
        check.equal(pair.state(pair.second._replace(over_tcp=True)), paths.DOWN, "its state")
        node.sync()
