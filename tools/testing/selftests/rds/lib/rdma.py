# SPDX-License-Identifier: GPL-2.0
"""Buffers, regions and RDMA operations."""

import ctypes
import mmap
import socket
import struct
from collections.abc import Sequence

from lib import abi, check, cmsg, traffic
from lib.cmsg import Cmsg
from lib.node import Link

Span = tuple[int, int]


class Buffer:
    """Page-aligned memory, filled with payload number `pattern`. A child sees `shared` memory."""

    def __init__(self, size: int, pattern: int = 0, shared: bool = False) -> None:
        self.memory = mmap.mmap(-1, size, mmap.MAP_SHARED if shared else mmap.MAP_PRIVATE)
        self.memory[:] = pattern_of(size, pattern)
        self.address = address_of(self.memory)
        self.size = size

    def span(self, offset: int = 0, length: int | None = None) -> Span:
        return self.address + offset, self.size - offset if length is None else length

    def fill(self, byte: bytes) -> None:
        self.memory[:] = byte * self.size

    def count(self, byte: bytes) -> int:
        return self.memory[:].count(byte)

    def expect(self, expected: bytes | bytearray, what: str = "buffer") -> None:
        check.same_bytes(self.memory[:], bytes(expected), what)


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def pattern_of(size: int, pattern: int) -> bytes:
    return (traffic.payload(pattern, min(size, abi.MIB)) * (size // abi.MIB + 1))[:size]


def map_request(span: Span, flags: int = 0, cookie_address: int = 0) -> Cmsg:
    return cmsg.words(abi.CMSG_RDMA_MAP, *span, cookie_address, flags)


def offer(link: Link, span: Span, flags: int = 0) -> int:
    """Register the span and send its cookie along with a message. Returns the cookie."""
    cookie = ctypes.c_uint64()
    cmsg.send(link, [map_request(span, flags, ctypes.addressof(cookie))], b"offer")
    return cookie.value


def take_offer(link: Link) -> int:
    received = cmsg.receive(link.sock)
    check.equal((received.message, received.source), (b"offer", link.peer))
    cookie: int = struct.unpack("Q", received.only(abi.CMSG_RDMA_DEST))[0]
    return cookie


def get_mr(sock: socket.socket, span: Span, destination: bytes = b"", flags: int = 0) -> int:
    """RDS_GET_MR, or with a destination RDS_GET_MR_FOR_DEST. Returns the cookie."""
    cookie = ctypes.c_uint64()
    args = struct.pack("4Q", *span, ctypes.addressof(cookie), flags)
    if destination:
        sock.setsockopt(abi.SOL_RDS, abi.RDS_GET_MR_FOR_DEST, destination.ljust(128, b"\0") + args)
    else:
        sock.setsockopt(abi.SOL_RDS, abi.RDS_GET_MR, args)
    return cookie.value


def free_mr(sock: socket.socket, cookie: int, flags: int = 0) -> None:
    sock.setsockopt(abi.SOL_RDS, abi.RDS_FREE_MR, struct.pack("2Q", cookie, flags))


class Transfer:
    """An RDS_CMSG_RDMA_ARGS. It owns the vector that the control message points to."""

    def __init__(
        self,
        cookie: int,
        local: Sequence[Span],
        flags: int,
        token: int = 0,
        remote: Span | None = None,
    ) -> None:
        flat = [word for span in local for word in span]
        self._vector = (ctypes.c_uint64 * len(flat))(*flat)
        remote = remote or (0, sum(length for _, length in local))
        vector = ctypes.addressof(self._vector), len(local)
        self.cmsg = cmsg.words(abi.CMSG_RDMA_ARGS, cookie, *remote, *vector, flags, token)

    def send(self, link: Link, message: bytes = b"") -> None:
        check.equal(cmsg.send(link, [self.cmsg], message), len(message), "result of sendmsg")


def atomic(
    kind: int, cookie: int, result: int, remote: int, operands: Sequence[int], token: int = 0
) -> Cmsg:
    padded = [*operands, 0, 0, 0, 0][:4]
    return cmsg.words(kind, cookie, result, remote, *padded, abi.RDMA_NOTIFY_ME, token)


def parse_statuses(received: cmsg.Received) -> list[tuple[int, int]]:
    check.equal((received.message, received.source), (b"", None), "data and source of a status")
    return [struct.unpack("Qi4x", data) for data in received.all(abi.CMSG_RDMA_STATUS)]


def statuses(sock: socket.socket, count: int = 1) -> list[tuple[int, int]]:
    """Wait for at least `count` notifications; each is (token, status)."""
    found: list[tuple[int, int]] = []
    while len(found) < count:
        found += parse_statuses(cmsg.receive(sock))
    return found


def expect_status(sock: socket.socket, token: int, status: int = abi.STATUS_SUCCESS) -> None:
    check.equal(statuses(sock), [(token, status)], "(token, status)")
