# SPDX-License-Identifier: GPL-2.0
"""What one round of RDMA does, and what may come of it."""

import random
from collections.abc import Collection, Mapping
from enum import IntEnum
from typing import NamedTuple

from faults import poison
from lib import abi, check

MOST_TRANSFERS = 4
LARGEST = 64 * abi.KIB


class Ending(IntEnum):
    """How the buffers become the program's again."""

    STATUS = 0
    CANCEL = 1
    # A signal comes while it waits.
    CLOSE = 2
    # A close with an SO_LINGER of 0.
    ABORT = 3
    # The owner frees the region as soon as the first message arrives.
    EARLY_FREE = 4


_WEIGHTS = {Ending.STATUS: 10, Ending.CANCEL: 2, Ending.CLOSE: 2, Ending.ABORT: 1}
_CAUSED = {
    Ending.CANCEL: (abi.STATUS_CANCELED, abi.STATUS_DROPPED),
    Ending.EARLY_FREE: (abi.STATUS_REMOTE_ERROR,),
}
# A dropped transfer may have lost no more than its acknowledgement.
_NEVER_DELIVERED = (abi.STATUS_CANCELED, abi.STATUS_REMOTE_ERROR)


class Piece(NamedTuple):
    """One transfer, and its part of the region."""

    writes: bool
    offset: int
    data: bytes

    def of(self, region: bytes) -> bytes:
        return region[self.offset : self.offset + len(self.data)]

    def before(self, at_owner: bool) -> bytes:
        return self.data if self.writes != at_owner else bytes(len(self.data))


class Plan(NamedTuple):
    number: int
    ending: int
    # For each transfer, whether it writes, and its size.
    transfers: tuple[tuple[bool, int], ...]

    def pieces(self) -> list[Piece]:
        found, offset = [], 0
        for index, (writes, size) in enumerate(self.transfers):
            data = poison.data(self.number * MOST_TRANSFERS + index, size)
            found.append(Piece(writes, offset, data))
            offset += size
        return found

    def causes(self, status: int) -> bool:
        """Whether the round itself can make a transfer fail in this way."""
        return status in _CAUSED.get(Ending(self.ending), ())

    def expect_messages(self, statuses: Mapping[int, int], arrived: Collection[int]) -> None:
        """Both are by the index of the transfer."""
        for index, status in statuses.items():
            what = f"the message of transfer {index} in {self}, with status {status},"
            if status == abi.STATUS_SUCCESS:
                check.that(index in arrived, f"{what} has arrived")
            elif status in _NEVER_DELIVERED:
                check.that(index not in arrived, f"{what} has not arrived")


def draw(number: int, rng: random.Random, early_frees: bool) -> Plan:
    weights = _WEIGHTS | {Ending.EARLY_FREE: 3 if early_frees else 0}
    (ending,) = rng.choices(list(weights), list(weights.values()))
    # The other endings tell more if there is a queue.
    count = rng.randint(1, 2) if ending == Ending.STATUS else rng.randint(2, MOST_TRANSFERS)
    sizes = [rng.randint(1, LARGEST >> rng.randrange(4)) for _ in range(count)]
    return Plan(number, int(ending), tuple((rng.random() < 0.5, size) for size in sizes))
