# SPDX-License-Identifier: GPL-2.0
"""The RDS_INFO_* snapshots: counters and connections."""

import ctypes
import errno
import socket
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from lib import abi, check, lab, raw, sockets


def snapshot(option: int) -> tuple[int, bytes]:
    """The size of a record, and all records."""
    length = ctypes.c_uint(0)
    with sockets.unbound() as sock:
        while True:
            buffer = ctypes.create_string_buffer(length.value)
            try:
                each = raw.call(
                    "getsockopt", sock, abi.SOL_RDS, option, buffer, ctypes.byref(length)
                )
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
            else:
                return each, buffer.raw[: length.value]


def records(option: int, layout: str) -> Iterator[tuple[Any, ...]]:
    each, data = snapshot(option)
    if data:
        check.equal(each, struct.calcsize(layout), f"record size of snapshot {option}")
    return struct.iter_unpack(layout, data)


def sockets_of(option: int) -> Iterator[tuple[Any, ...]]:
    """The fields that <linux/rds.h> has. It steps by the size returned, as rds-info does."""
    width = 16 if option == abi.INFO6_SOCKETS else 4
    each, data = snapshot(option)
    layout = struct.Struct(f"=I{width}s{width}sHHIQ")
    return (layout.unpack_from(data, start) for start in range(0, len(data), each))


def host_name(packed: bytes) -> str:
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def unmapped(packed: bytes) -> str:
    """One of 16 bytes, in which an IPv4 address is mapped."""
    return host_name(packed).removeprefix("::ffff:")


def counters() -> dict[str, int]:
    rows = records(abi.INFO_COUNTERS, "=32sQ")
    return {name.rstrip(b"\0").decode(): value for name, value in rows}


def counter(name: str) -> str:
    """The full name of one that each transport has."""
    return f"tcp_{name}" if lab.over_tcp() else f"ib_{name}"


def transport_name() -> str:
    return "tcp" if lab.over_tcp() else "infiniband"


def transport_number() -> int:
    return abi.TRANS_TCP if lab.over_tcp() else abi.TRANS_IB


class Counters:
    """How far each counter has risen since this object was made."""

    def __init__(self) -> None:
        self._start = counters()

    def __getitem__(self, name: str) -> int:
        return counters()[name] - self._start[name]

    def expect_risen(self, *names: str) -> None:
        for name in names:
            check.that(self[name] > 0, f"{name} has risen")

    def wait_for(self, name: str, rise: int = 1) -> None:
        check.wait_until(lambda: self[name] >= rise)


class Connection(NamedTuple):
    local: str
    remote: str
    transport: str
    flags: int
    next_tx: int
    next_rx: int
    tos: int = 0

    @property
    def up(self) -> bool:
        return bool(self.flags & abi.CONNECTION_UP)


def connections(ipv6: bool = False) -> list[Connection]:
    if ipv6:
        rows = records(abi.INFO6_CONNECTIONS, "=QQ16s16s16sB")
    else:
        rows = records(abi.INFO_CONNECTIONS, "=QQ4s4s16sBB")
    return [
        Connection(host_name(src), host_name(dst), name.rstrip(b"\0").decode(), flags, tx, rx, *tos)
        for tx, rx, src, dst, name, flags, *tos in rows
    ]


def connections_between(local: str, remote: str) -> list[Connection]:
    return [c for c in connections(":" in local) if (c.local, c.remote) == (local, remote)]


class Stream(NamedTuple):
    local: tuple[str, int]
    remote: tuple[str, int]
    # The bytes of a header and of a payload that are awaited.
    awaited: tuple[int, int]
    # Those that TCP has yet to acknowledge.
    unacknowledged: int


def streams(remote: str) -> list[Stream]:
    """The TCP streams to this host. An IPv4 one can also be given in its mapped form."""
    if ":" in remote:
        rows = records(abi.INFO6_TCP_SOCKETS, "=16sH16sHQQIII")
    else:
        rows = records(abi.INFO_TCP_SOCKETS, "=4sH4sHQQIIIx")
    found = [
        Stream(
            (host_name(own), socket.ntohs(own_port)),
            (host_name(other), socket.ntohs(other_port)),
            (header, data),
            (expected - seen) % 2**32,
        )
        for own, own_port, other, other_port, header, data, _, expected, seen in rows
    ]
    return [stream for stream in found if stream.remote[0] == remote]


def unused_tos(local: str, remote: str) -> list[int]:
    """Those, other than 0, for which these addresses have no connection."""
    return sorted(set(range(1, 256)) - {c.tos for c in connections_between(local, remote)})
