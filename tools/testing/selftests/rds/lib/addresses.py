# SPDX-License-Identifier: GPL-2.0
"""Further addresses for a guest. A new address is how a case gets a new connection."""

import errno
import socket

from lib import check, lab, sockets

_CLOSED_PORT = 9


def fresh() -> str:
    start = 10 if lab.is_first() else 130
    return _add([f"192.0.2.{start + n}" for n in range(120)], "/24")


def fresh6() -> str:
    return _add([f"2001:db8::{lab.setting('GUEST')}:{n}" for n in range(1, 100)], "/64 nodad")


def fresh_link_local() -> str:
    guest, device = lab.setting("GUEST"), lab.setting("NETDEV")
    return _add([f"fe80::{guest}:{n}%{device}" for n in range(1, 100)], "/64 nodad")


def wait_until_usable(host: str) -> None:
    """An address reaches the RDMA device a moment after it reaches the network device."""
    check.wait_until(lambda: _binds(sockets.unbound(sockets.family_of(host)), host))


def resolve(address: sockets.Address) -> None:
    """Have ARP done. The RDMA core can miss a quick reply, and then waits out its time-out."""
    host, _, *rest = address
    with socket.socket(sockets.family_of(host)) as sock:
        check.equal(sock.connect_ex((host, _CLOSED_PORT, *rest)), errno.ECONNREFUSED, "errno")


def _add(candidates: list[str], suffix: str) -> str:
    host = next(host for host in candidates if not _assigned(host))
    lab.run(f"ip addr add {host.partition('%')[0]}{suffix} dev {lab.setting('NETDEV')}")
    wait_until_usable(host)
    return host


def _assigned(host: str) -> bool:
    return _binds(socket.socket(sockets.family_of(host), socket.SOCK_DGRAM), host)


def _binds(sock: socket.socket, host: str) -> bool:
    with sock:
        try:
            sock.bind(sockets.address_of(host, 0))
        except OSError as error:
            if error.errno != errno.EADDRNOTAVAIL:
                raise
            return False
    return True
