# SPDX-License-Identifier: GPL-2.0
"""Streams of seeded messages, which the receiver checks byte for byte and in order."""

import random
import socket
import struct
from collections.abc import Callable, Sequence

from lib import abi, check, sockets
from lib.background import Background
from lib.node import Link, Node

SEED = 21
_SHIFTS = 65521
_NOISE = random.Random(SEED).randbytes(abi.MAX_MESSAGE + _SHIFTS)

# Follows every stream, so that a duplicate of its last message cannot go unseen.
_END = b"end of stream"


def payload(index: int, size: int) -> bytes:
    """Message number `index`: its number, as far as that fits, then noise of its own."""
    start = index * 257 % _SHIFTS
    return struct.pack("<I", index)[:size] + _NOISE[start : start + max(size - 4, 0)]


def mixed_sizes(count: int, largest: int) -> list[int]:
    """Sizes spread over every order of magnitude up to `largest`."""
    rng = random.Random(SEED)
    return [rng.randint(0, largest >> rng.randrange(12)) for _ in range(count)]


def send_one(link: Link, message: bytes) -> None:
    check.equal(link.sock.sendto(message, link.peer), len(message), "result of sendto")


def receive_one(link: Link, expected: bytes, what: str = "message") -> None:
    message, source = link.sock.recvfrom(len(expected) + 16)
    check.same_bytes(message, expected, what)
    check.equal(source, link.peer, f"source of {what}")


def send(link: Link, sizes: Sequence[int]) -> None:
    for index, size in enumerate(sizes):
        send_one(link, payload(index, size))
    send_one(link, _END)


def receive(link: Link, sizes: Sequence[int], after: Callable[[int], None] | None = None) -> None:
    """Receive what send() sent, calling `after` with the number of each message."""
    for index, size in enumerate(sizes):
        receive_one(link, payload(index, size), f"message {index}")
        if after:
            after(index)
    receive_one(link, _END, "end of the stream")
    check.that(not sockets.has_message(link.sock), "nothing follows the stream")


def one_way(node: Node, link: Link, sizes: Sequence[int], sending: bool) -> None:
    if sending:
        send(link, sizes)
    else:
        receive(link, sizes)
    node.sync()


def both_ways(
    node: Node, link: Link, sizes: Sequence[int], after: Callable[[int], None] | None = None
) -> None:
    sender = Background(lambda: send(link, sizes))
    receive(link, sizes, after)
    sender.result()
    node.sync()


def round_trip(link: Link, asking: bool, message: bytes = b"hello") -> None:
    if asking:
        send_one(link, message)
        receive_one(link, message)
    else:
        receive_one(link, message)
        send_one(link, message)


def establish(node: Node, link: Link) -> Link:
    """Bring the link's connection up, from guest 1."""
    round_trip(link, node.first)
    node.sync()
    return link


def ping(sock: socket.socket, host: str, message: bytes = b"") -> None:
    link = Link(sock, (host, 0, *sock.getsockname()[2:]))
    send_one(link, message)
    receive_one(link, b"", "reply to a ping")


def try_send(link: Link, message: bytes) -> int:
    """Send without waiting. Returns the errno, or 0."""
    try:
        link.sock.sendto(message, socket.MSG_DONTWAIT, link.peer)
    except OSError as error:
        return error.errno or -1
    return 0


class Flood:
    """Sends for as long as the `with` block lasts. Nobody need be listening."""

    def __init__(self, link: Link, size: int) -> None:
        self._link = link
        self._message = payload(0, size)
        self._wanted = True

    def __enter__(self) -> None:
        self._sender = Background(self._run)

    def __exit__(self, failure: object, *_: object) -> None:
        self._wanted = False
        if not failure:
            self._sender.result()

    def _run(self) -> None:
        while self._wanted:
            send_one(self._link, self._message)
