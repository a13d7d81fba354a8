# SPDX-License-Identifier: GPL-2.0
"""The C module's frames on a stream, for a peer that follows a script."""

import socket
import struct
from typing import NamedTuple

from lib import check

MAP, RESENT = 0x01, 0x04
MAP_BYTES = 8192
_HEADER = struct.Struct(">QQIHHB7x16s")


class Frame(NamedTuple):
    sequence: int
    source: int
    destination: int
    payload: bytes = b""
    flags: int = 0
    extensions: bytes = b""

    def encode(self) -> bytes:
        ports, length = (self.source, self.destination), len(self.payload)
        return (
            _HEADER.pack(self.sequence, 0, length, *ports, self.flags, self.extensions)
            + self.payload
        )


HELLO = Frame(0, 0, 0, flags=MAP, extensions=b"\x80RSN\x01\x00".ljust(16, b"\0"))


def probe(sequence: int, generation: int, names_lanes: bool = True, flags: int = 0) -> Frame:
    extensions = struct.pack(">BHBI", 5, 8, 6, generation) + (b"\x08" if names_lanes else b"")
    return Frame(sequence, 1, 0, flags=flags, extensions=extensions)


def congestion_map(*ports: int) -> Frame:
    bits = sum(1 << port for port in ports)
    return Frame(0, 0, 0, bits.to_bytes(MAP_BYTES, "little"), MAP)


def write(stream: socket.socket, *frames: Frame) -> None:
    stream.sendall(b"".join(frame.encode() for frame in frames))


def read(stream: socket.socket) -> Frame:
    header = stream.recv(_HEADER.size, socket.MSG_WAITALL)
    check.equal(len(header), _HEADER.size, "length of a header")
    sequence, _, length, source, destination, flags, extensions = _HEADER.unpack(header)
    payload = stream.recv(length, socket.MSG_WAITALL) if length else b""
    return Frame(sequence, source, destination, payload, flags, extensions)


def read_for(stream: socket.socket, port: int) -> Frame:
    """The next frame for this port, past any others."""
    while (frame := read(stream)).destination != port:
        pass
    return frame


def abort(stream: socket.socket) -> None:
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", True, 0))
    stream.close()
