# SPDX-License-Identifier: GPL-2.0
"""The changes that a soak makes by the thousand. Starting ip or tc would take most of its time."""

import os
import socket
import struct

from lib import require, sockets

_NEW_ADDRESS, _DELETE_ADDRESS, _NEW_QDISC = 20, 21, 36
_REQUEST_AND_ACK = 0x5
_IFA_LOCAL, _IFA_F_NODAD = 2, 0x02
_TCA_KIND, _TCA_OPTIONS, _TC_ROOT = 1, 2, 0xFFFFFFFF


def _attribute(kind: int, value: bytes) -> bytes:
    return struct.pack("HH", 4 + len(value), kind) + value + bytes(-len(value) % 4)


def _request(kind: int, body: bytes) -> None:
    require.network_change("change the network")
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE) as sock:
        sock.send(struct.pack("IHH8x", 16 + len(body), kind, _REQUEST_AND_ACK) + body)
        (error,) = struct.unpack_from("16xi", sock.recv(4096))
    if error:
        raise OSError(-error, os.strerror(-error))


def set_address(netdev: str, host: str, prefix: int, is_there: bool) -> None:
    family, index = sockets.family_of(host), socket.if_nametoindex(netdev)
    header = struct.pack("3BxI", family, prefix, _IFA_F_NODAD * (family == socket.AF_INET6), index)
    address = _attribute(_IFA_LOCAL, socket.inet_pton(family, host))
    _request(_NEW_ADDRESS if is_there else _DELETE_ADDRESS, header + address)


def set_netem(netdev: str, limit: int, drops_all: bool) -> None:
    """Changes the root qdisc, which must be netem already."""
    header = struct.pack("4xI3I", socket.if_nametoindex(netdev), 0, _TC_ROOT, 0)
    options = struct.pack("6I", 0, limit, 0xFFFFFFFF * drops_all, 0, 0, 0)
    _request(
        _NEW_QDISC, header + _attribute(_TCA_KIND, b"netem\0") + _attribute(_TCA_OPTIONS, options)
    )
