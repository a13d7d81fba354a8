# SPDX-License-Identifier: GPL-2.0
"""A message to port 0 is answered by the module."""

from lib import check, info, sockets, traffic
from lib.case import case
from lib.config import two_kernels
from lib.lab import LOOPBACK
from lib.node import Link, Node


@case(two_kernels, debug=True)
def peer(node: Node) -> None:
    counters = info.Counters()
    sock = node.bind()
    node.sync()
    for message in (b"", b"the reply is empty all the same", bytes(20000)):
        traffic.ping(sock, node.peer_host, message)
    node.sync()
    check.equal(counters["recv_ping"], 3, "recv_ping")
    check.equal(counters["send_pong"], 3, "send_pong")


@case()
def each_ping_has_one_reply(node: Node) -> None:
    replies = Link(node.bind(), (node.peer_host, 0))
    for _ in range(100):
        traffic.send_one(replies, b"")
    for _ in range(100):
        traffic.receive_one(replies, b"")
    traffic.establish(node, node.link())
    check.that(not sockets.has_message(replies.sock), "there is no further reply")


@case(local=True)
def own_addresses(node: Node) -> None:
    for host in (LOOPBACK, node.host):
        traffic.ping(node.bind(host), host)
