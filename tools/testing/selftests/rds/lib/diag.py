# SPDX-License-Identifier: GPL-2.0
"""NETLINK_SOCK_DIAG for AF_RDS, with the layouts of rds_diag.h written a second time."""

import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from lib import abi, info

BY_FAMILY, DESTROY = 20, 21
ACK, DUMP = 0x4, 0x300
BOUND, CONNECTED, CONGESTED, DESTROYED = 1, 2, 4, 8
NO_TRANSPORT = 0xFF
SO_COOKIE = 57

_NETLINK_SOCK_DIAG = 4
_REQUEST = 0x1
_ERROR, _DONE = 2, 3
_MEMINFO, _CGROUP_ID = 1, 2
_HEADER = struct.Struct("=IHHII")
_MESSAGE = struct.Struct("=4B2H16s16s2I4Q2I")

Name = tuple[str, int]


class Row(NamedTuple):
    flags: int
    tos: int
    transport: int
    local: Name | None
    peer: Name | None
    interface: int
    uid: int
    inode: int
    cookie: int
    # Each is a number of messages, and their payload.
    unread: tuple[int, int]
    unacknowledged: tuple[int, int]
    memory: tuple[int, ...]
    cgroup: int


def inode_of(sock: socket.socket) -> int:
    return os.fstat(sock.fileno()).st_ino


def cookie_of(sock: socket.socket) -> int:
    cookie: int = struct.unpack("Q", sock.getsockopt(socket.SOL_SOCKET, SO_COOKIE, 8))[0]
    return cookie


def request(inode: int = 0, cookie: int = 0) -> bytes:
    return struct.pack("=B7xQQ", abi.AF_RDS, inode, cookie)


def open_socket() -> socket.socket:
    return socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)


def ask(netlink: socket.socket, kind: int, flags: int, payload: bytes) -> Iterator[Row]:
    """The rows of the answer, which is read only as far as they are taken."""
    netlink.send(_HEADER.pack(_HEADER.size + len(payload), kind, flags | _REQUEST, 1, 0) + payload)
    while True:
        data = netlink.recv(8192)
        while data:
            length, kind, *_ = _HEADER.unpack_from(data)
            body, data = data[_HEADER.size : length], data[length:]
            if kind not in (_ERROR, _DONE):
                yield _parse(body)
            elif code := -struct.unpack_from("i", body)[0]:
                raise OSError(code, os.strerror(code))
            else:
                return


def exchange(kind: int, flags: int, payload: bytes) -> list[Row]:
    with open_socket() as netlink:
        return list(ask(netlink, kind, flags, payload))


def dump() -> list[Row]:
    return exchange(BY_FAMILY, DUMP, request())


def get(inode: int = 0, cookie: int = 0) -> Row:
    (row,) = exchange(BY_FAMILY, ACK, request(inode, cookie))
    return row


def of(sock: socket.socket) -> Row:
    return get(cookie=cookie_of(sock))


def destroy(sock: socket.socket) -> None:
    exchange(DESTROY, ACK, request(inode_of(sock), cookie_of(sock)))


def name(packed: bytes, port: int) -> Name | None:
    return (info.unmapped(packed), port) if port or any(packed) else None


def _parse(body: bytes) -> Row:
    family, flags, tos, transport, own, other, source, destination, *rest = _MESSAGE.unpack_from(
        body
    )
    interface, uid, inode, cookie, unread, sent, unread_count, sent_count = rest
    if family != abi.AF_RDS:
        raise ValueError(f"a row of family {family}")
    attributes, body = {}, body[_MESSAGE.size :]
    while body:
        length, kind = struct.unpack_from("HH", body)
        attributes[kind], body = body[4:length], body[(length + 3) // 4 * 4 :]
    return Row(
        *(flags, tos, transport),
        *(name(source, socket.ntohs(own)), name(destination, socket.ntohs(other))),
        *(interface, uid, inode, cookie),
        *((unread_count, unread), (sent_count, sent)),
        struct.unpack("9I", attributes[_MEMINFO]),
        struct.unpack("Q", attributes.get(_CGROUP_ID, bytes(8)))[0],
    )
