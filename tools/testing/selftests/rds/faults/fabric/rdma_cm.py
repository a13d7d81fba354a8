# SPDX-License-Identifier: GPL-2.0
"""The connection manager, through the commands of <rdma/rdma_user_cm.h>."""

import ctypes
import os
import select
import struct

from lib import check, raw

CONNECT_REQUEST = 4
CONNECT_RESPONSE = 5
REJECTED = 8
ESTABLISHED = 9
_ADDRESS_RESOLVED = 0
_ROUTE_RESOLVED = 2

_CREATE_ID = 0
_BIND_IP = 2
_RESOLVE_IP = 3
_RESOLVE_ROUTE = 4
_CONNECT = 6
_LISTEN = 7
_ACCEPT = 8
_INIT_QP_ATTR = 11
_GET_EVENT = 12
_MIGRATE_ID = 18

_PORT_SPACE_TCP = 0x106
_RESOLVE_MS = 30_000
_EVENT_SIZE = 336
_QP_ATTR_SIZE = 144
_PARAMETERS = struct.Struct("I4x256s8B")


def _parameters(qp_number: int, data: bytes) -> bytes:
    """One read each way, six retries, and endless ones for a receiver that is not ready."""
    return _PARAMETERS.pack(qp_number, data, len(data), 0, 1, 1, 0, 6, 7, True)


class Id:
    """It has a file of its own, so closing that ends its connection."""

    def __init__(self, request: tuple["Id", int] | None = None) -> None:
        self._file = os.open("/dev/infiniband/rdma_cm", os.O_RDWR)
        self._reply = ctypes.create_string_buffer(_EVENT_SIZE)
        self._to = ctypes.addressof(self._reply)
        if request:
            listener, self._id = request
            self._command(_MIGRATE_ID, struct.pack("QII", self._to, self._id, listener._file), 4)
        else:
            created = self._command(
                _CREATE_ID, struct.pack("QQH6x", 1, self._to, _PORT_SPACE_TCP), 4
            )
            (self._id,) = struct.unpack("I", created)

    def _command(self, number: int, body: bytes, reply_size: int = 0) -> bytes:
        os.write(self._file, struct.pack("IHH", number, len(body), reply_size) + body)
        return self._reply.raw[:reply_size]

    def has_event(self) -> bool:
        return bool(select.select([self._file], [], [], 0)[0])

    def next_event(self) -> tuple[int, int]:
        """The id that it concerns, and its kind."""
        event = self._command(_GET_EVENT, struct.pack("Q", self._to), _EVENT_SIZE)
        return struct.unpack_from("8xII", event)

    def expect(self, kind: int) -> int:
        concerned, found = self.next_event()
        check.equal(found, kind, "rdma_cm event")
        return concerned

    def listen(self, host: str, port: int) -> None:
        self._command(_BIND_IP, struct.pack("Q28sI", 0, raw.sockaddr(host, port), self._id))
        self._command(_LISTEN, struct.pack("II", self._id, 16))

    def resolve(self, source: str, host: str, port: int, source_port: int = 0) -> None:
        ends = raw.sockaddr(source, source_port), raw.sockaddr(host, port)
        self._command(_RESOLVE_IP, struct.pack("28s28sII", *ends, self._id, _RESOLVE_MS))
        self.expect(_ADDRESS_RESOLVED)
        self._command(_RESOLVE_ROUTE, struct.pack("II", self._id, _RESOLVE_MS))
        self.expect(_ROUTE_RESOLVED)

    def qp_attributes(self, state: int) -> bytes:
        request = struct.pack("QII", self._to, self._id, state)
        return self._command(_INIT_QP_ATTR, request, _QP_ATTR_SIZE)

    def connect(self, qp_number: int, data: bytes) -> None:
        self._command(_CONNECT, _parameters(qp_number, data) + struct.pack("I4x", self._id))

    def accept(self, qp_number: int, data: bytes) -> None:
        self._accept(_parameters(qp_number, data))

    def confirm(self) -> None:
        """The connecting side's last step."""
        self._accept(bytes(_PARAMETERS.size))

    def _accept(self, parameters: bytes) -> None:
        self._command(_ACCEPT, struct.pack("Q", 1) + parameters + struct.pack("I4x", self._id))

    def close(self) -> None:
        os.close(self._file)
