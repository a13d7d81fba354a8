# SPDX-License-Identifier: GPL-2.0
"""Creating, binding and connecting sockets, and the errno of each bad call."""

import ctypes
import mmap
import socket
from errno import (
    EADDRINUSE,
    EADDRNOTAVAIL,
    EAFNOSUPPORT,
    EDESTADDRREQ,
    EFAULT,
    EINVAL,
    EMSGSIZE,
    ENODEV,
    ENOPROTOOPT,
    ENOTCONN,
    EOPNOTSUPP,
    ESOCKTNOSUPPORT,
)

from lib import abi, check, info, lab, raw, traffic
from lib.case import case
from lib.config import two_namespaces
from lib.lab import ABSENT, LOOPBACK
from lib.node import Node

NOT_UNICAST = ("0.0.0.0", "255.255.255.255", "224.0.0.1")


@case(local=True)
def socket_type(node: Node) -> None:
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM, socket.SOCK_RAW):
        with check.fails(ESOCKTNOSUPPORT, kind):
            socket.socket(abi.AF_RDS, kind)
    with check.fails(ESOCKTNOSUPPORT):
        socket.socket(abi.AF_RDS, socket.SOCK_SEQPACKET, 1)
    sock = node.unbound()
    check.equal(sock.getsockopt(socket.SOL_SOCKET, socket.SO_DOMAIN), abi.AF_RDS)
    check.equal(sock.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE), socket.SOCK_SEQPACKET)


@case(local=True)
def unprivileged_use(node: Node) -> None:
    with lab.unprivileged():
        sock = node.unbound()
        sock.bind((node.host, 80))
        sock.sendto(b"anyone may", (node.host, 80))
        check.equal(sock.recv(16), b"anyone may")


@case(two_namespaces, local=True, debug=True)
def bind_errors(node: Node) -> None:
    sock = node.unbound()
    for host in NOT_UNICAST:
        with check.fails(EINVAL, host):
            sock.bind((host, 4000))
    with check.fails(EINVAL, "port 1"):
        sock.bind((node.host, 1))
    address = raw.sockaddr(node.host, 4000)
    for bad in (address[:1], address[:15], raw.with_family(socket.AF_UNIX, address)):
        with check.fails(EINVAL, bad):
            raw.bind(sock, bad)
    for host in (node.peer_host, ABSENT):
        with check.fails(EADDRNOTAVAIL, host):
            sock.bind((host, 4000))
    sock.bind((node.host, 4000))
    with check.fails(EINVAL, "a second bind"):
        sock.bind((node.host, 4001))
    check.equal(sock.getsockname(), (node.host, 4000))


@case(local=True)
def port_is_exclusive_until_close(node: Node) -> None:
    holder, rival = node.unbound(), node.unbound()
    for sock in (holder, rival):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind((node.host, 4000))
    with check.fails(EADDRINUSE):
        rival.bind((node.host, 4000))
    node.bind(LOOPBACK, 4000)
    holder.close()
    rival.bind((node.host, 4000))


@case(local=True)
def port_zero_picks_a_free_port(node: Node) -> None:
    ports = {node.bind().getsockname()[1] for _ in range(100)}
    check.equal(len(ports), 100, "distinct ports")
    check.that(min(ports) >= 2, "ports 0 and 1 are never picked")


@case(local=True)
def connect_errors(node: Node) -> None:
    sock = node.unbound()
    for host, code in zip(NOT_UNICAST, (EDESTADDRREQ, EINVAL, EINVAL), strict=True):
        with check.fails(code, host):
            sock.connect((host, 4000))
    address = raw.sockaddr(node.host, 4000)
    with check.fails(EINVAL):
        raw.connect(sock, address[:15])
    for family in (socket.AF_UNSPEC, socket.AF_UNIX):
        with check.fails(EAFNOSUPPORT, family):
            raw.connect(sock, raw.with_family(family, address))
    with check.fails(ENOTCONN):
        sock.getpeername()


@case(local=True)
def names(node: Node) -> None:
    sock = node.unbound()
    check.equal(raw.getsockname(sock), bytes(16), "name when unbound")
    for destination in ((node.peer_host, 7), (LOOPBACK, 9)):
        sock.connect(destination)
        check.equal(sock.getpeername(), destination)
    check.equal(raw.getsockname(sock), raw.sockaddr("0.0.0.0", 0), "name when only connected")
    sock.bind((node.host, 4000))
    check.equal(raw.getsockname(sock), raw.sockaddr(node.host, 4000), "name when bound")


@case(local=True)
def connect_only_sets_a_default(node: Node) -> None:
    near, far = node.local_links(LOOPBACK)
    stranger = node.bind(LOOPBACK)
    near.sock.connect(near.peer)
    near.sock.send(b"default")
    traffic.receive_one(far, b"default")
    near.sock.sendto(b"explicit", stranger.getsockname())
    check.equal(stranger.recv(16), b"explicit")
    stranger.sendto(b"unfiltered", far.peer)
    check.equal(near.sock.recvfrom(16), (b"unfiltered", stranger.getsockname()))


@case(local=True, debug=True)
def send_errors(node: Node) -> None:
    with check.fails(ENOTCONN, "unbound"):
        node.unbound().sendto(b"x", (node.host, 4000))
    near, far = node.local_links(node.host)
    with check.fails(ENOTCONN, "no destination"):
        near.sock.send(b"x")
    for host in NOT_UNICAST:
        with check.fails(EINVAL, host):
            near.sock.sendto(b"x", (host, 4000))
    address = raw.sockaddr(*near.peer)
    for bad in (address[:15], raw.with_family(socket.AF_UNIX, address)):
        with check.fails(EINVAL, bad):
            raw.sendto(near.sock, b"x", bad)
    for flag in (socket.MSG_OOB, socket.MSG_MORE):
        with check.fails(EOPNOTSUPP, flag):
            near.sock.sendto(b"x", flag, near.peer)
    with check.fails(EMSGSIZE):
        near.sock.sendto(bytes(abi.MAX_MESSAGE + 1), near.peer)
    with check.fails(EFAULT):
        size = ctypes.c_size_t(100)
        raw.call("sendto", near.sock, raw.BAD_POINTER, size, 0, address, len(address))
    traffic.send_one(near, b"the first to be accepted")
    traffic.receive_one(far, b"the first to be accepted")


@case(local=True)
def buffer_sizes(node: Node) -> None:
    sock = node.bind(LOOPBACK)
    for option in (socket.SO_SNDBUF, socket.SO_RCVBUF):
        sock.setsockopt(socket.SOL_SOCKET, option, 8192)
        check.equal(sock.getsockopt(socket.SOL_SOCKET, option), 2 * 8192)
    with check.fails(EMSGSIZE):
        sock.sendto(bytes(8193), sock.getsockname())
    sock.sendto(bytes(8192), sock.getsockname())
    check.equal(len(sock.recv(9000)), 8192)


@case(local=True)
def unsupported_calls(node: Node) -> None:
    sock = node.bind()
    with check.fails(EOPNOTSUPP):
        sock.listen()
    with check.fails(EOPNOTSUPP):
        sock.accept()
    with check.fails(EOPNOTSUPP):
        sock.shutdown(socket.SHUT_RDWR)
    with check.fails(EOPNOTSUPP):
        socket.socketpair(abi.AF_RDS, socket.SOCK_SEQPACKET)
    with check.fails(ENODEV):
        mmap.mmap(sock.fileno(), abi.PAGE)


@case(local=True)
def transport_option(node: Node) -> None:
    option = (abi.SOL_RDS, abi.SO_RDS_TRANSPORT)
    transport = info.transport_number()
    check.equal(node.bind().getsockopt(*option), transport)
    check.equal(node.bind(LOOPBACK).getsockopt(*option), abi.TRANS_LOOP)
    with check.fails(EOPNOTSUPP, "chosen by bind"):
        node.bind().setsockopt(*option, transport)

    sock = node.unbound()
    for value, code in ((-1, EINVAL), (abi.TRANS_LOOP, EINVAL), (abi.TRANS_GAP, ENOPROTOOPT)):
        with check.fails(code, value):
            sock.setsockopt(*option, value)
    for length in (3, 8):
        with check.fails(EINVAL, length):
            sock.setsockopt(*option, bytes(length))
    check.equal(sock.getsockopt(*option), abi.TRANS_NONE)
    sock.setsockopt(*option, transport)
    check.equal(sock.getsockopt(*option), transport)
    with check.fails(EOPNOTSUPP, "chosen already"):
        sock.setsockopt(*option, transport)
    with check.fails(ENOPROTOOPT, "an address that the transport does not own"):
        sock.bind((ABSENT, 0))
    sock.bind((node.host, 0))
