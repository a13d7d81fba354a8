# SPDX-License-Identifier: GPL-2.0
"""An endless stream of numbered, checksummed messages, and the audit of what arrives.

One socket after another sends it, and each is closed with whatever it has queued.
"""

import random
import struct
import time
import zlib
from collections.abc import Callable

from faults.refusals import until_accepted
from faults.tally import Tally
from lib import sockets, traffic
from lib.abi import KIB
from lib.node import Link

# Several frames, so that a drop can fall inside a message.
LARGEST = 48 * KIB
_HEADER = struct.Struct("<QI")
_END = b"end of the stream"
# Most sockets fill their send buffer first, so few orphans pile up while the link is down.
_MESSAGES_OF_A_SOCKET = 32


def _checksum(number: int, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(b"%d" % number))


def _framed(number: int, body: bytes) -> bytes:
    return _HEADER.pack(number, _checksum(number, body)) + body


def message(number: int, size: int) -> bytes:
    return _framed(number, traffic.payload(number, size))


def end(count: int) -> bytes:
    """Says that at least `count` messages were sent before it."""
    return _framed(count, _END)


def produce(
    another_link: Callable[[], Link],
    poison: bytes,
    tally: Tally,
    rng: random.Random,
    excused: tuple[int, ...],
    pause: float,
) -> None:
    while True:
        link = another_link()
        for _ in range(rng.randint(1, _MESSAGES_OF_A_SOCKET)):
            buffer = bytearray(message(tally.sent, rng.randint(0, LARGEST >> rng.randrange(8))))
            until_accepted(excused, traffic.send_one, link, buffer)
            tally.sent += 1
            buffer[:] = poison * len(buffer)
            if pause:
                time.sleep(pause)
        queued = sockets.has_unacknowledged(link.sock)
        link.sock.close()
        tally.senders += 1
        tally.closed_with_a_queue += queued


class Audit:
    """A number that is skipped counts as lost, and as reordered instead if it turns up."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._skipped: set[int] = set()

    def take(self, data: bytes) -> None:
        tally = self._tally
        number, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\xff"))
        if data == end(number):
            self._skipped.update(range(tally.next_expected, number))
            tally.lost, tally.ended = len(self._skipped), True
            return
        tally.checked += 1
        if _checksum(number, data[_HEADER.size :]) != checksum:
            tally.corrupted += 1
        elif number >= tally.next_expected:
            self._skipped.update(range(tally.next_expected, number))
            tally.next_expected = number + 1
        elif number in self._skipped:
            self._skipped.remove(number)
            tally.reordered += 1
        else:
            tally.duplicated += 1
        tally.lost = len(self._skipped)
