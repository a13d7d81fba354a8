# SPDX-License-Identifier: GPL-2.0
"""Further addresses for a node. A new address is how a case gets a new connection.

They come from the ranges that are reserved for documentation.
"""

import errno
import os
import re
import socket

from lib import check, info, lab, require, sockets
from lib.config import Site

RANGE = "192.0.2.0/24"

_CLOSED_PORT = 9


def fresh() -> str:
    start = 10 if lab.is_first() else 130
    return _add([f"192.0.2.{start + n}" for n in range(120)], "/24")


def ipv6() -> str:
    """The node's own global address, or else a new one."""
    return os.environ.get("RDS_SELF6") or fresh6()


def require_ipv6() -> None:
    require.that(os.path.exists("/proc/net/if_inet6"), "IPv6")


def fresh6() -> str:
    require_ipv6()
    return _add([f"2001:db8::{lab.setting('GUEST')}:{n}" for n in range(1, 100)], "/64 nodad")


def fresh_link_local() -> str:
    require_ipv6()
    guest, device = lab.setting("GUEST"), lab.setting("NETDEV")
    return _add([f"fe80::{guest}:{n}%{device}" for n in range(1, 100)], "/64 nodad")


def is_borrowed(host: str) -> bool:
    """Whether it is of a kind that this file hands out."""
    return bool(re.match(r"192\.0\.2\.|(2001:db8|fe80)::[12]:", host))


def wait_until_usable(host: str) -> None:
    """An address reaches the RDMA device a moment after it reaches the network device."""
    check.wait_until(lambda: _binds(sockets.unbound(sockets.family_of(host)), host))


def resolve(address: sockets.Address) -> None:
    """Have ARP done. The RDMA core can miss a quick reply, and then waits out its time-out."""
    host, _, *rest = address
    with socket.socket(sockets.family_of(host)) as sock:
        check.equal(sock.connect_ex((host, _CLOSED_PORT, *rest)), errno.ECONNREFUSED, "errno")


def _add(candidates: list[str], suffix: str) -> str:
    require.network_change("add an address")
    require.that(not os.environ.get("RDS_GATEWAY"), "two nodes on one link, to add addresses")
    host = next(host for host in candidates if not _assigned(host) and not _remembered(host))
    lab.run(f"ip addr add {host.partition('%')[0]}{suffix} dev {lab.setting('NETDEV')}")
    wait_until_usable(host)
    return host


def _remembered(host: str) -> bool:
    """Outside the lab, an earlier run may have left the address's connections behind."""
    if require.site() == Site.LAB:
        return False
    return any(c.local == host.partition("%")[0] for c in info.connections(":" in host))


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
