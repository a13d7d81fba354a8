# SPDX-License-Identifier: GPL-2.0
"""One guest as a case sees it: its role, its sockets and the way to its peer."""

import select
import socket
from typing import Any, NamedTuple, TypeVar

from lib import abi, addresses, info, lab, sockets
from lib.config import Config
from lib.control import Channel
from lib.sockets import Address

T = TypeVar("T")

# Large enough that neither limit is met unless a case asks for it.
ROOMY = 16 * abi.MIB


class Link(NamedTuple):
    """A bound socket and the address of its counterpart."""

    sock: socket.socket
    peer: Address

    @property
    def hosts(self) -> tuple[str, str]:
        return self.sock.getsockname()[0], self.peer[0]

    @property
    def path(self) -> tuple[str, str, int]:
        """Its connection: both addresses and the TOS."""
        return *self.hosts, sockets.get_tos(self.sock)


class Node:
    def __init__(self, config: Config, channel: Channel, alone: bool) -> None:
        self.config = config
        self.first = lab.is_first()
        self.rust = lab.runs_rust()
        self.host = lab.setting("SELF")
        self.peer_host = lab.setting("PEER")
        # True on the one guest that does what only rds_rust survives: resets, unloads, removals.
        self.acts = self.first == (config.modules[0] == "rust")
        self._channel = channel
        self.alone = alone
        self._sockets: list[socket.socket] = []

    def scaled(self, fast: T, debug: T) -> T:
        return debug if self.config.debug else fast

    def tell(self, value: object = None) -> None:
        self._channel.send(value)

    def hear(self) -> Any:
        return self._channel.receive()

    def peer_has_spoken(self) -> bool:
        return bool(select.select([self._channel], [], [], 0)[0])

    def swap(self, value: T) -> T:
        theirs: T = self._channel.swap(value)
        return theirs

    def sync(self) -> None:
        self.swap(None)

    def unbound(self, family: int = socket.AF_INET) -> socket.socket:
        """A socket that stays open until both guests are done, and is then aborted."""
        if family == socket.AF_INET6:
            addresses.require_ipv6()
        self._sockets.append(sockets.unbound(family))
        return self._sockets[-1]

    def bind(
        self, host: str = "", port: int = 0, sndbuf: int = ROOMY, rcvbuf: int = ROOMY
    ) -> socket.socket:
        host = host or self.host
        sock = self.unbound(sockets.family_of(host))
        sockets.set_send_buffer(sock, sndbuf)
        sock.setsockopt(socket.SOL_SOCKET, abi.SO_RCVBUFFORCE, rcvbuf)
        sock.bind(sockets.address_of(host, port))
        return sock

    def pair_up(self, sock: socket.socket) -> Link:
        """Called by both guests, each with a bound socket."""
        name = sock.getsockname()
        # A scope means something only on the guest that it came from.
        return Link(sock, self.swap(name[:2]) + name[2:])

    def link(self, host: str = "", sndbuf: int = ROOMY, rcvbuf: int = ROOMY) -> Link:
        """Called by both guests: a socket on each. No RDS message is sent yet."""
        link = self.pair_up(self.bind(host, sndbuf=sndbuf, rcvbuf=rcvbuf))
        if host and host != self.host:
            addresses.resolve(link.peer)
        return link

    def fresh_link(self, sndbuf: int = ROOMY) -> Link:
        """A link between addresses that have never had a connection."""
        return self.link(addresses.fresh(), sndbuf=sndbuf)

    def fresh_links(self, count: int) -> list[Link]:
        """Links that share a new connection. Over RDMA it has a new TOS, as addresses are few."""
        if lab.over_tcp():
            host = addresses.fresh()
            return [self.link(host) for _ in range(count)]
        own = info.unused_tos(self.host, self.peer_host)
        tos = min(set(own).intersection(self.swap(own)))
        links = [self.link() for _ in range(count)]
        for link in links:
            sockets.set_tos(link.sock, tos)
        return links

    def local_links(self, source: str, destination: str = "") -> tuple[Link, Link]:
        """Both ends of a link within this guest."""
        near, far = self.bind(source), self.bind(destination or source)
        return Link(near, far.getsockname()), Link(far, near.getsockname())

    def close_sockets(self) -> None:
        """Their queues are dropped, so that nothing waits and no later case meets an orphan."""
        while self._sockets:
            sockets.abort(self._sockets.pop())

    def finish(self) -> None:
        """Wait until the peer needs nothing more, then close."""
        if not self.alone:
            self.sync()
        self.close_sockets()
