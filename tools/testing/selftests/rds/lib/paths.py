# SPDX-License-Identifier: GPL-2.0
"""Setting alternates, and reading what the module says of paths."""

import socket
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lib import abi, info, sockets

GROUPS, PATHS, SWITCHES = 20000, 20001, 20002
DOWN, SUSPECT, UP = range(3)
TCP_PORT = 18636
_ENDS = "40s"


class Path(NamedTuple):
    local: str
    peer: str
    over_tcp: bool


class Status(NamedTuple):
    tos: int
    path: Path
    state: int
    hold_ms: int
    active: bool
    cause: str


class Switch(NamedTuple):
    tos: int
    old: Path
    new: Path
    cause: str


def request(hosts: Sequence[str], flags: int = 0) -> bytes:
    mapped = (host if ":" in host else f"::ffff:{host}" for host in hosts)
    packed = b"".join(socket.inet_pton(socket.AF_INET6, host) for host in mapped)
    return struct.pack("=2I64s", flags, len(hosts), packed)


def set_group(*hosts: str, tcp: bool = False) -> None:
    """The first host is the one that programs name. Alone, it is cleared."""
    with sockets.unbound() as sock:
        sock.setsockopt(abi.SOL_RDS, GROUPS, request(hosts, tcp))


def groups() -> list[list[str]]:
    rows = info.records(GROUPS, "=2I16s16s16s16s")
    return [[info.unmapped(packed) for packed in hosts[:count]] for _, count, *hosts in rows]


def statuses(host: str) -> list[Status]:
    """Those of the connections from `host`."""
    rows = info.records(PATHS, f"={_ENDS * 2}QIB?2x96s")
    return [
        Status(key[32], _path(path), state, hold, active, _text(cause))
        for key, path, _, hold, state, active, cause in rows
        if _path(key).local == host
    ]


def switches(host: str) -> list[Switch]:
    """Those of each connection from `host`, the latest first."""
    rows = info.records(SWITCHES, f"={_ENDS * 3}Q96s")
    return [
        Switch(key[32], _path(old), _path(new), _text(cause))
        for key, old, new, _, cause in rows
        if _path(key).local == host
    ]


def _path(ends: bytes) -> Path:
    return Path(info.unmapped(ends[:16]), info.unmapped(ends[16:32]), ends[33] == abi.TRANS_TCP)


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode()
