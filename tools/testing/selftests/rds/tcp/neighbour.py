# SPDX-License-Identifier: GPL-2.0
"""Another host on a veth pair, in a namespace of this node."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count

from lib import abi, lab
from lib.netns import Namespace

_NUMBERS = count()


class Neighbour:
    """A process can have two, with addresses that no earlier case has used."""

    def __init__(self, is_lower: bool) -> None:
        self.namespace = Namespace()
        network = os.getpid() % 2**15 * 2 + next(_NUMBERS) % 2
        own, other = (1, 2) if is_lower else (2, 1)
        self.host, self.near = (f"10.{network >> 8}.{network & 255}.{n}" for n in (own, other))
        self.host6, self.near6 = (f"2001:db8:{network:x}::{n}" for n in (own, other))
        self.device = f"near{network}"
        lab.run(f"ip link add {self.device} type veth peer name far netns {self.namespace.path}")
        _configure(self.device, self.near, self.near6)
        with self.namespace:
            _configure("far", self.host, self.host6)

    def call(self, port: int = 0) -> socket.socket:
        """A plain TCP stream to this node's RDS port."""
        with self.namespace:
            return socket.create_connection((self.near, abi.TCP_PORT), None, (self.host, port))

    def listen(self) -> socket.socket:
        with self.namespace:
            return socket.create_server((self.host, abi.TCP_PORT))


def _configure(device: str, host: str, host6: str) -> None:
    lab.run(f"ip addr add {host}/24 dev {device}")
    lab.run(f"ip addr add {host6}/64 dev {device} nodad")
    lab.run(f"ip link set {device} up")


@contextmanager
def neighbour(is_lower: bool = True) -> Iterator[Neighbour]:
    other = Neighbour(is_lower)
    try:
        yield other
    finally:
        lab.run(f"ip link del {other.device}")
        other.namespace.release()


def is_closed(stream: socket.socket) -> bool:
    """Whether the other end has ended it. What that has sent is dropped."""
    try:
        while stream.recv(abi.MIB, socket.MSG_DONTWAIT):
            pass
    except BlockingIOError:
        return False
    except ConnectionError:
        pass
    return True
