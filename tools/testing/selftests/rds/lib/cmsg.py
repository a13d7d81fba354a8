# SPDX-License-Identifier: GPL-2.0
"""Building and reading control messages."""

import socket
import struct
from typing import NamedTuple

from lib import abi
from lib.node import Link

Cmsg = tuple[int, int, bytes]

_CONTROL_SPACE = 1024


def words(kind: int, *values: int) -> Cmsg:
    """A SOL_RDS control message made of 64-bit words, as nearly all are."""
    return abi.SOL_RDS, kind, struct.pack(f"{len(values)}Q", *values)


def send(link: Link, control: list[Cmsg], message: bytes = b"", flags: int = 0) -> int:
    return link.sock.sendmsg([message], control, flags, link.peer)


class Received(NamedTuple):
    message: bytes
    control: list[Cmsg]
    flags: int
    source: object

    def all(self, kind: int, level: int = abi.SOL_RDS) -> list[bytes]:
        return [data for *key, data in self.control if key == [level, kind]]

    def only(self, kind: int, level: int = abi.SOL_RDS) -> bytes:
        (data,) = self.all(kind, level)
        return data


def receive(sock: socket.socket, space: int = _CONTROL_SPACE) -> Received:
    return Received(*sock.recvmsg(64 * abi.KIB, space))
