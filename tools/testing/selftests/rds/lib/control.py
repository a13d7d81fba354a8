# SPDX-License-Identifier: GPL-2.0
"""The TCP link over which the two nodes keep in step."""

import marshal
import socket
import struct
import time
from typing import Any

from lib import check

PORT = 4100
SECONDS_TO_MEET = 60
_LENGTH = struct.Struct("!I")
# The nodes may have different versions of Python.
_MARSHAL_VERSION = 4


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
        data = marshal.dumps(value, _MARSHAL_VERSION)
        self._sock.sendall(_LENGTH.pack(len(data)) + data)

    def receive(self) -> Any:
        (length,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return marshal.loads(self._read(length))

    def swap(self, value: Any) -> Any:
        self.send(value)
        return self.receive()

    def _read(self, length: int) -> bytes:
        data = self._sock.recv(length, socket.MSG_WAITALL)
        if len(data) != length:
            raise EOFError
        return data


class Switchboard:
    """Opens channels: node 1 accepts and node 2 connects."""

    def __init__(self, first: bool, own: str, peer: str) -> None:
        self._own, self._peer = own, peer
        self._listener = socket.create_server((own, PORT)) if first else None

    def open(self) -> Channel:
        try:
            return Channel(self._accept(self._listener) if self._listener else self._connect())
        except OSError as error:
            raise check.Failure(
                f"no TCP connection with {self._peer} on port {PORT}: {error}"
            ) from None

    def _accept(self, listener: socket.socket) -> socket.socket:
        listener.settimeout(SECONDS_TO_MEET)
        while True:
            sock, (host, _) = listener.accept()
            if host == self._peer:
                return sock
            sock.close()

    def _connect(self) -> socket.socket:
        """Node 1 may not have started yet."""
        end = time.monotonic() + SECONDS_TO_MEET
        while True:
            try:
                sock = socket.create_connection((self._peer, PORT), SECONDS_TO_MEET, (self._own, 0))
            except ConnectionRefusedError:
                if time.monotonic() > end:
                    raise
                time.sleep(check.POLL_INTERVAL)
            else:
                sock.settimeout(None)
                return sock
