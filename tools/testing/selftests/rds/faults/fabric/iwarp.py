# SPDX-License-Identifier: GPL-2.0
"""iWARP over a plain TCP socket: MPA version 2 without markers or CRC, SENDs and reads."""

import contextlib
import socket
import struct

from lib import check

_REQUEST = b"MPA ID Req Frame"
_REPLY = b"MPA ID Rep Frame"
_GREETING = struct.Struct("!16sHH")
_ENHANCED_VERSION_2 = 0x1002
_REJECTED = 0x2000
# How many RDMA reads may be outstanding, inbound and outbound.
_DEPTHS = struct.Struct("!HH")

# MPA length, DDP and RDMAP control, then the message's number and this segment's offset.
_SEGMENT = struct.Struct("!HH8xII")
# After those two: queue, number and offset, the sink, then the size, key and address to read.
_READ_REQUEST = struct.Struct("!HH4xIII12xIIQ")
_READ_QUEUE = 1
_TAGGED_HEADER = 16
_LENGTH_FIELD = 2
_CRC = 4
_VERSIONS = 0x0140
_LAST = 0x4000
_OPCODE = 0x000F
_READ = 1
_READ_RESPONSE = 2
_SEND = 3
_SEND_SOLICITED = 5


class Endpoint:
    def __init__(self, sock: socket.socket) -> None:
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sock = sock
        self._sent = self._reads = 0
        self.read_data = b""
        self._unparsed = self._partial = b""
        self._ended = self._solicited = False

    def send(self, frame: bytes) -> None:
        self._sent += 1
        length = _SEGMENT.size - _LENGTH_FIELD + len(frame)
        header = _SEGMENT.pack(length, _LAST | _VERSIONS | _SEND, self._sent, 0)
        with contextlib.suppress(ConnectionError):
            self._sock.sendall(header + frame + bytes(-len(frame) % 4 + _CRC))

    def start_read(self, cookie: int, size: int) -> None:
        """The answer waits in TCP until try_receive() adds it to `read_data`."""
        self._reads += 1
        start = _READ_REQUEST.size - _LENGTH_FIELD, _LAST | _VERSIONS | _READ
        address, key = divmod(cookie, 2**32)
        request = _READ_REQUEST.pack(*start, _READ_QUEUE, self._reads, 0, size, key, address)
        self._sock.sendall(request + bytes(_CRC))

    def has_waiting(self, size: int) -> bool:
        return len(self._sock.recv(size, socket.MSG_PEEK)) == size

    def _read(self) -> None:
        try:
            while data := self._sock.recv(1 << 16, socket.MSG_DONTWAIT):
                self._unparsed += data
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self._ended = True

    def try_receive(self) -> bytes | None:
        self._read()
        while len(self._unparsed) >= _SEGMENT.size:
            length, control, _, _ = _SEGMENT.unpack_from(self._unparsed)
            end = _LENGTH_FIELD + length
            total = end + -end % 4 + _CRC
            if len(self._unparsed) < total:
                break
            segment, self._unparsed = self._unparsed[:end], self._unparsed[total:]
            if control & _OPCODE == _READ_RESPONSE:
                self.read_data += segment[_TAGGED_HEADER:]
            if control & _OPCODE not in (_SEND, _SEND_SOLICITED):
                continue
            self._partial += segment[_SEGMENT.size :]
            if control & _LAST:
                self._solicited |= control & _OPCODE == _SEND_SOLICITED
                frame, self._partial = self._partial, b""
                return frame
        return None

    def has_ended(self) -> bool:
        self._read()
        return self._ended

    def watch_for_solicited(self) -> None:
        self._solicited = False

    def was_solicited(self) -> bool:
        return self._solicited

    def close(self) -> None:
        self._sock.close()


def _greet(sock: socket.socket, key: bytes, depths: tuple[int, int], private_data: bytes) -> None:
    data = _DEPTHS.pack(*depths) + private_data
    sock.sendall(_GREETING.pack(key, _ENHANCED_VERSION_2, len(data)) + data)


def _hear(sock: socket.socket, key: bytes) -> tuple[int, bytes]:
    found, bits, length = _GREETING.unpack(sock.recv(_GREETING.size, socket.MSG_WAITALL))
    check.equal(found, key, "MPA key")
    return bits, sock.recv(length, socket.MSG_WAITALL)


def request(sock: socket.socket, private_data: bytes) -> None:
    _greet(sock, _REQUEST, (1, 1), private_data)


def connect(
    source: str, host: str, port: int, private_data: bytes, source_port: int = 0
) -> Endpoint | None:
    sock = socket.socket()
    sock.bind((source, source_port))
    sock.connect((host, port))
    request(sock, private_data)
    if _hear(sock, _REPLY)[0] & _REJECTED:
        sock.close()
        return None
    return Endpoint(sock)


class Listener:
    def __init__(self, host: str, port: int) -> None:
        self._sock = socket.create_server((host, port))

    def accept(self, private_data: bytes) -> Endpoint:
        sock = self._sock.accept()[0]
        inbound, outbound = _DEPTHS.unpack_from(_hear(sock, _REQUEST)[1])
        _greet(sock, _REPLY, (outbound, inbound), private_data)
        return Endpoint(sock)

    def close(self) -> None:
        self._sock.close()
