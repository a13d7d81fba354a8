# SPDX-License-Identifier: GPL-2.0
"""The snapshots of queued messages."""

import socket
from typing import NamedTuple

from lib import abi, info


class Queued(NamedTuple):
    sequence: int
    length: int
    local: tuple[str, int]
    remote: tuple[str, int]
    tos: int


def of(sock: socket.socket, option: int) -> list[Queued]:
    return of_port(sock.getsockname()[1], option)


def of_port(port: int, option: int) -> list[Queued]:
    """The entries with this local port. The IPv6 forms give IPv4 addresses as mapped ones."""
    width = 16 if option >= abi.INFO6_CONNECTIONS else 4
    rows = info.records(option, f"=QI{width}s{width}sHHBB")
    found = [
        Queued(
            sequence,
            length,
            (info.host_name(local), socket.ntohs(local_port)),
            (info.host_name(remote), socket.ntohs(remote_port)),
            tos,
        )
        for sequence, length, local, remote, local_port, remote_port, _, tos in rows
    ]
    return [entry for entry in found if entry.local[1] == port]
