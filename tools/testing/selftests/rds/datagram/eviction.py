# SPDX-License-Identifier: GPL-2.0
"""The cap on connections, and what an evicted one leaves on record."""

import resource
import select
from errno import ENOSPC
from ipaddress import IPv4Address

from lib import abi, addresses, check, info, lab, module, sockets, traffic, wire
from lib.case import case
from lib.config import native, rxe, two_kernels
from lib.lab import LOOPBACK
from lib.node import Link, Node

MAX_CONNECTIONS = 8192
UNBOUND_PORT = 4000
STREAM = [100] * 50


def fill_the_table(node: Node) -> None:
    """Each socket keeps its last destination from being evicted. Every idle connection goes."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * MAX_CONNECTIONS,) * 2)
    holders = []
    for index in range(MAX_CONNECTIONS + 1):
        destination = str(IPv4Address("127.1.0.1") + index), UNBOUND_PORT
        holders.append(Link(node.bind(LOOPBACK), destination))
        if refusal := traffic.try_send(holders[-1], b""):
            break
    check.equal(check.errno_name(refusal), check.errno_name(ENOSPC), "a send past the limit")
    check.equal(len(info.connections()), MAX_CONNECTIONS, "connections")
    holders[0].sock.close()
    traffic.send_one(holders[-1], b"")
    check.equal(len(info.connections()), MAX_CONNECTIONS, "connections after one made room")
    for holder in holders:
        holder.sock.close()


def receive_through_an_eviction(node: Node, link: Link) -> None:
    host, peer = link.hosts
    where = f"{host}/24 dev {lab.setting('NETDEV')}"
    counters = info.Counters()
    with wire.cut():
        # Its acknowledgement is lost, so the peer will send it again.
        sockets.wait_for(link.sock, select.POLLIN)
        # Without its address the connection stays down, whatever the peer tries.
        lab.run(f"ip addr del {where}")
        link.sock.setsockopt(abi.SOL_RDS, abi.RDS_CONN_RESET, module.reset_request(host, peer))
    fill_the_table(node)
    check.equal(info.connections_between(host, peer), [], "the idle connection")
    counters.expect_risen("conn_evicted")
    lab.run(f"ip addr add {where}")
    addresses.wait_until_usable(host)
    traffic.receive(link, STREAM)


def send_once_the_peer_is_mute(link: Link) -> None:
    wire.wait_until_mute(link.peer[0])
    traffic.send(link, STREAM)


@case(native, rxe, two_kernels, seconds=90)
def lets_no_duplicate_through(node: Node) -> None:
    module.require_reloadable()
    link = node.fresh_link()
    if node.first:
        # From a socket that then goes, since a socket holds its last destination.
        with sockets.unbound() as sock:
            sock.bind((link.hosts[0], 0))
            traffic.ping(sock, link.peer[0])
    node.sync()
    if node.first:
        receive_through_an_eviction(node, link)
    else:
        send_once_the_peer_is_mute(link)
    node.finish()
    module.restart_both(node)
