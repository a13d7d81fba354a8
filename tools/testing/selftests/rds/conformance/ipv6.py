# SPDX-License-Identifier: GPL-2.0
"""IPv6: global, link-local, loopback and mapped addresses."""

import socket
from errno import EADDRINUSE, EADDRNOTAVAIL, EINVAL, EOPNOTSUPP, EPROTOTYPE

from lib import abi, addresses, check, info, lab, raw, traffic
from lib.case import case
from lib.node import Node

SIZES = [0, 1, 4096, 4097, 100 * abi.KIB]
NOT_UNICAST = ("::", "ff02::1", "::ffff:0.0.0.0", "::ffff:224.0.0.1", "::ffff:255.255.255.255")
LOOPBACK_INDEX = 1


def exchange(node: Node, host: str, connecting: bool) -> None:
    link = node.link(host)
    traffic.one_way(node, link, SIZES, connecting)
    traffic.both_ways(node, link, SIZES)
    traffic.ping(link.sock, link.peer[0])
    check.equal([c.up for c in info.connections_between(*link.hosts)], [True])


@case(debug=True)
def global_addresses(node: Node) -> None:
    exchange(node, addresses.ipv6(), node.first)


@case(debug=True)
def link_local_addresses(node: Node) -> None:
    """The source of each message is checked with its scope."""
    exchange(node, addresses.fresh_link_local(), not node.first)


@case(local=True)
def loopback_and_own_address(node: Node) -> None:
    for host, transport in (("::1", abi.TRANS_LOOP), (addresses.ipv6(), info.transport_number())):
        near, far = node.local_links(host)
        check.equal(near.sock.getsockopt(abi.SOL_RDS, abi.SO_RDS_TRANSPORT), transport)
        traffic.send(near, SIZES)
        traffic.receive(far, SIZES)


@case(local=True)
def mapped_address_is_ipv4(node: Node) -> None:
    mapped = f"::ffff:{node.host}"
    sock = node.bind(mapped, 4000)
    check.equal(raw.getsockname(sock), raw.sockaddr(node.host, 4000))
    with check.fails(EADDRINUSE):
        node.bind(node.host, 4000)
    sock.connect((mapped, 4000))
    check.equal(sock.getpeername(), (node.host, 4000))
    sock.sendto(b"mapped", (mapped, 4000))
    check.equal(sock.recvfrom(16), (b"mapped", (node.host, 4000)))


@case(local=True, debug=True)
def bad_addresses(node: Node) -> None:
    unbound, bound = node.unbound(socket.AF_INET6), node.bind("::1")
    for host in NOT_UNICAST:
        with check.fails(EINVAL, f"bind {host}"):
            unbound.bind((host, 4000))
        with check.fails(EPROTOTYPE, f"connect {host}"):
            unbound.connect((host, 4000))
        with check.fails(EINVAL, f"send to {host}"):
            bound.sendto(b"x", (host, 4000))
    for bad in (raw.sockaddr("::1", 4000)[:24], raw.sockaddr("fe80::1", 4000, scope=0)):
        with check.fails(EINVAL, bad):
            raw.bind(unbound, bad)
        with check.fails(EINVAL, bad):
            raw.connect(unbound, bad)
        with check.fails(EINVAL, bad):
            raw.sendto(bound, b"x", bad)
    with check.fails(EADDRNOTAVAIL):
        unbound.bind(("2001:db8::ffff", 4000))
    with check.fails(EOPNOTSUPP, "IPv6 to IPv4"):
        raw.sendto(bound, b"x", raw.sockaddr(node.host, 4000))
    with check.fails(EOPNOTSUPP, "IPv4 to IPv6"):
        raw.sendto(node.bind(), b"x", raw.sockaddr("::1", 4000))
    unbound.connect(("::1", 4000))
    check.equal(raw.getsockname(unbound), raw.sockaddr("::", 0), "name when only connected")


@case(local=True)
def scopes_must_agree(node: Node) -> None:
    sock = node.bind(addresses.fresh_link_local())
    host, port, _, scope = sock.getsockname()
    check.equal(scope, socket.if_nametoindex(lab.setting("NETDEV")), "scope")
    elsewhere = ("fe80::ffff", 4000, 0, LOOPBACK_INDEX)
    with check.fails(EINVAL):
        sock.connect(elsewhere)
    with check.fails(EINVAL):
        sock.sendto(b"x", elsewhere)
    connected = node.unbound(socket.AF_INET6)
    connected.connect(elsewhere)
    check.equal(connected.getpeername(), elsewhere)
    with check.fails(EINVAL):
        connected.bind((host, 0, 0, scope))
    sock.connect((host, port, 0, scope))
    sock.send(b"same link")
    check.equal(sock.recvfrom(16), (b"same link", (host, port, 0, scope)))
