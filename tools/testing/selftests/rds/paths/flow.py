# SPDX-License-Identifier: GPL-2.0
"""A checked stream in each direction, which goes on while a case breaks what is under it."""

import struct
import threading
import time

from lib import check, sockets, traffic
from lib.abi import KIB
from lib.background import Background
from lib.node import Link

# Some take several frames, so that a switch can fall inside a message.
_SIZES = traffic.mixed_sizes(61, 40 * KIB)
_END = struct.Struct("<12sQ")
_END_MARK = b"end of flow."
# Each guest sends no further than this ahead of what it has received.
_LEAD = 16


def _message(number: int) -> bytes:
    return traffic.payload(number, 4 + _SIZES[number % len(_SIZES)])


class Flow:
    """Both guests make one, and both call `finish`. A message that is wrong fails the case."""

    def __init__(self, link: Link, pause: float = 0.01) -> None:
        self._link, self._pause = link, pause
        self.sent = self.received = 0
        self._wanted = True
        self._has_received = threading.Condition()
        self._threads = Background(self._send), Background(self._receive)

    def _send(self) -> None:
        while self._wanted:
            traffic.send_one(self._link, _message(self.sent))
            self.sent += 1
            time.sleep(self._pause)
            with self._has_received:
                self._has_received.wait_for(
                    lambda: self.sent < self.received + _LEAD or not self._wanted
                )
        traffic.send_one(self._link, _END.pack(_END_MARK, self.sent))

    def _receive(self) -> None:
        while True:
            message, source = self._link.sock.recvfrom(64 * KIB)
            check.equal(source, self._link.peer, "source")
            if message.startswith(_END_MARK):
                check.equal(self.received, _END.unpack(message)[1], "messages received")
                return
            check.same_bytes(message, _message(self.received), f"message {self.received}")
            with self._has_received:
                self.received += 1
                self._has_received.notify_all()

    def goes_on(self) -> None:
        """Wait for a message that the peer has sent after it got one that is sent from now on.

        That takes no word with the peer, which a fault may have cut off.
        """
        needed = self.sent + _LEAD + 2
        with self._has_received:
            self._has_received.wait_for(lambda: self.received >= needed)

    def finish(self) -> None:
        """Neither guest may be waiting in `goes_on`."""
        with self._has_received:
            self._wanted = False
            self._has_received.notify_all()
        for thread in self._threads:
            thread.result()
        check.that(not sockets.has_message(self._link.sock), "nothing follows the stream")
