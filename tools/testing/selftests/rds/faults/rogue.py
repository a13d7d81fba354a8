# SPDX-License-Identifier: GPL-2.0
"""A peer in user space, which follows the protocol for only as long as a case wants it to.

Guest 2 plays it, with its module unloaded. Guest 1 is the node under test. Each type of service
has a connection of its own, which keeps one trial apart from the next.
"""

from contextlib import closing

from faults import connections, fabric, frames
from lib import check, module, require
from lib.node import Node


def take_over(node: Node) -> None:
    """Called by both guests. Guest 1 starts afresh, so its counters and log speak of this case."""
    require.that(node.config.provider in ("rxe", "siw"), "rxe or siw, for the peer in user space")
    module.unload()
    if node.first:
        module.load()
        # The module listens from the first bind on.
        node.bind()
    node.sync()


def listen(node: Node) -> closing[fabric.Listener]:
    return closing(fabric.listen(node.host, frames.PORT))


def request(node: Node, hello: bytes) -> fabric.Endpoint | None:
    return fabric.connect(node.host, node.peer_host, frames.PORT, hello)


def expect_connection(node: Node, tos: int) -> None:
    """Guest 1's half of `Rogue.connect`. siw misses data that comes before its accept is over."""
    node.hear()
    connections.wait_for_phase((node.host, node.peer_host, tos), "Opening", "Up")
    node.tell()


class Rogue:
    """One link, which ends with the `with` block."""

    def __init__(self, endpoint: fabric.Endpoint) -> None:
        self.endpoint = endpoint
        self.credits = 0

    @classmethod
    def connected(cls, node: Node, tos: int, native: bool = True) -> "Rogue":
        endpoint = request(node, frames.hello(node.host, node.peer_host, tos, native))
        if not endpoint:
            raise check.Failure("a sound request was rejected")
        node.sync()
        return cls(endpoint)

    @classmethod
    def accepted(cls, node: Node, listener: fabric.Listener, reply: bytes = b"") -> "Rogue":
        return cls(listener.accept(reply or frames.hello(node.host, node.peer_host, 0)))

    def __enter__(self) -> "Rogue":
        return self

    def __exit__(self, *_: object) -> None:
        self.endpoint.close()

    def send(self, frame: bytes) -> None:
        self.endpoint.send(frame)

    def greet(self, grant: int) -> None:
        """On the connecting side."""
        self.send(frames.greeting(grant))
        # One is left of the two credits that the connecting side starts with.
        self.credits = 1
        self.expect_greeting()

    def expect_greeting(self) -> None:
        check.equal(self.receive()[0], frames.GREETING, "flags of the first frame")

    def try_receive(self) -> bytes | None:
        frame = self.endpoint.try_receive()
        if frame:
            self.credits += frames.HEADER.unpack_from(frame)[2]
        return frame

    def receive(self) -> bytes:
        frame = None

        def arrived() -> bool:
            nonlocal frame
            frame = self.try_receive()
            return frame is not None

        check.wait_until(arrived)
        return frame or b""

    def spend(self, frame: bytes) -> None:
        check.that(self.credits > 0, "there is a credit for the frame")
        self.credits -= 1
        self.send(frame)

    def wait_until_dropped(self) -> None:
        check.wait_until(self.endpoint.has_ended)
