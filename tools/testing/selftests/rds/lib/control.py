# SPDX-License-Identifier: GPL-2.0
"""The TCP link over which the two guests keep in step."""

import marshal
import socket
import struct
from typing import Any

from lib import check

PORT = 4100
_LENGTH = struct.Struct("I")


class Channel:
    """Carries plain Python values. TCP rides out the loss and delay that cases inject."""

    def __init__(self, sock: socket.socket) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sock = sock

    def fileno(self) -> int:
        return self._sock.fileno()

    def close(self) -> None:
        self._sock.close()

    def send(self, value: Any) -> None:
        data = marshal.dumps(value)
        self._sock.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return marshal.loads(self._read(length))

    def _read(self, length: int) -> bytes:
        data = self._sock.recv(length, socket.MSG_WAITALL)
        if len(data) != length:
            raise EOFError
        return data


class Switchboard:
    """Opens channels: guest 1 accepts and guest 2 connects."""

    def __init__(self, first: bool, own: str, peer: str) -> None:
        self._peer = peer
        self._listener = socket.create_server((own, PORT)) if first else None

    def open(self) -> Channel:
        if self._listener:
            return Channel(self._listener.accept()[0])
        sock = socket.socket()
        check.wait_until(lambda: sock.connect_ex((self._peer, PORT)) == 0)
        return Channel(sock)
