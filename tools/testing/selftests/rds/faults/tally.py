# SPDX-License-Identifier: GPL-2.0
"""What a workload has counted, in memory that outlives its process."""

import ctypes
import mmap
from typing import Self

HARM = ("lost", "duplicated", "reordered", "corrupted")
WORK = ("sent", "checked", "transfers", "failed_transfers")
# The number of the next message to arrive, and of the last transfer that succeeded.
PROGRESS = ("next_expected", "last_success")


class Tally(ctypes.Structure):
    """Each field has one writer."""

    _fields_ = [(name, ctypes.c_int64) for name in (*WORK, *HARM, *PROGRESS)]

    @classmethod
    def shared(cls) -> Self:
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))

    def figures(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in (*WORK, *HARM)}
