# SPDX-License-Identifier: GPL-2.0
"""An endless stream of numbered, checksummed messages, and the audit of what arrives."""

import itertools
import random
import struct
import zlib
from collections.abc import Callable

from faults.tally import Tally
from lib import traffic
from lib.abi import KIB

# Several frames, so that a drop can fall inside a message.
LARGEST = 48 * KIB
_HEADER = struct.Struct("<QI")


def _checksum(number: int, body: bytes) -> int:
    return zlib.crc32(body, zlib.crc32(b"%d" % number))


def message(number: int, size: int) -> bytes:
    body = traffic.payload(number, size)
    return _HEADER.pack(number, _checksum(number, body)) + body


def produce(send: Callable[[bytes], object], tally: Tally, rng: random.Random) -> None:
    for number in itertools.count():
        send(message(number, rng.randint(0, LARGEST >> rng.randrange(8))))
        tally.sent = number + 1


class Audit:
    """A number that is skipped counts as lost, and as reordered instead if it turns up."""

    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._skipped: set[int] = set()

    def take(self, data: bytes) -> None:
        tally = self._tally
        tally.checked += 1
        number, checksum = _HEADER.unpack_from(data.ljust(_HEADER.size, b"\xff"))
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
