# SPDX-License-Identifier: GPL-2.0
"""Buffers that hold a poison whenever they are the program's own.

Each guest's poison is one byte, and no data contains either, so a single stray byte shows.
"""

import ctypes
import mmap
from typing import NamedTuple

from lib import check, traffic
from lib.rdma import Span

_POISONS = b"\xde", b"\xdb"
_SEVEN_BITS = bytes(byte & 0x7F for byte in range(256))
_SHIFTS = 251
_NOISE = traffic.payload(0, 1 << 17).translate(_SEVEN_BITS)


def of(first: bool) -> bytes:
    return _POISONS[0 if first else 1]


def data(index: int, size: int) -> bytes:
    start = index % _SHIFTS * 257
    return _NOISE[start : start + size]


class Loan(NamedTuple):
    slot: int
    span: Span


class Pool:
    """It is shared memory, and so outlives a killed process as a database's cache does.

    The slots are lent in turn, which leaves a late write the time to land before the next use.
    """

    def __init__(self, name: str, slots: int, size: int, first: bool) -> None:
        self._name = name
        self._size = size
        self._poison, self._peers_poison = of(first) * size, of(not first)
        self._memory = mmap.mmap(-1, slots * size)
        self._memory[:] = self._poison * slots
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        self._lent = mmap.mmap(-1, slots)
        self._next = 0

    def lend(self, content: bytes) -> Loan:
        slot, self._next = self._next, (self._next + 1) % len(self._lent)
        self._expect_poison(slot)
        self._lent[slot] = True
        start = slot * self._size
        self._memory[start : start + len(content)] = content
        return Loan(slot, (self._address + start, len(content)))

    def read(self, loan: Loan) -> bytes:
        start = loan.slot * self._size
        return self._memory[start : start + loan.span[1]]

    def take_back(self, loan: Loan) -> bytes:
        """Poison it, and return what it held."""
        content, start = self.read(loan), loan.slot * self._size
        self._memory[start : start + len(content)] = self._poison[: len(content)]
        self._lent[loan.slot] = False
        if self._peers_poison in content:
            seen = content.count(self._peers_poison)
            raise check.Failure(f"{seen} bytes of the peer's poison have reached {self._name}")
        return content

    def take_all_back(self) -> None:
        """For when the process that lent them has ended."""
        for slot, lent in enumerate(self._lent[:]):
            if lent:
                self.take_back(Loan(slot, (0, self._size)))

    def expect_all_poisoned(self) -> None:
        for slot in range(len(self._lent)):
            self._expect_poison(slot)

    def _expect_poison(self, slot: int) -> None:
        content = self.read(Loan(slot, (0, self._size)))
        if content != self._poison:
            changed = self._size - content.count(self._poison[0])
            raise check.Failure(f"{changed} bytes of the poison in {self._name} were overwritten")
