# SPDX-License-Identifier: GPL-2.0
"""Just enough io_uring to submit one request and wait for it."""

import ctypes
import mmap
import os
import struct

from lib import lab, raw, require

OP_SEND = 26
OP_RECV = 27

_DISABLED_FOR_ALL = "2"
_SYS_SETUP = 425
_SYS_ENTER = 426
_ENTER_GETEVENTS = 1
_SQES_OFFSET = 0x10000000

# Positions in struct io_uring_params, in 32-bit words.
_PARAMS_WORDS = 30
_SQ_TAIL = 11
_CQ_ENTRIES = 25


def submit(opcode: int, descriptor: int, buffer: "ctypes.Array[ctypes.c_char]") -> int:
    switch = "/proc/sys/kernel/io_uring_disabled"
    require.that(os.path.exists(switch) and lab.read(switch) != _DISABLED_FOR_ALL, "io_uring")
    params = (ctypes.c_uint32 * _PARAMS_WORDS)()
    ring = raw.call("syscall", _SYS_SETUP, 1, params)
    with (
        mmap.mmap(ring, mmap.PAGESIZE) as queues,
        mmap.mmap(ring, mmap.PAGESIZE, offset=_SQES_OFFSET) as entries,
    ):
        struct.pack_into("B3xi8xQI", entries, 0, opcode, descriptor, *_span(buffer))
        struct.pack_into("I", queues, params[_SQ_TAIL], 1)
        raw.call("syscall", _SYS_ENTER, ring, 1, 1, _ENTER_GETEVENTS, None, ctypes.c_size_t(0))
        result: int = struct.unpack_from("8xi", queues, params[_CQ_ENTRIES])[0]
    os.close(ring)
    if result < 0:
        raise OSError(-result, os.strerror(-result))
    return result


def _span(buffer: "ctypes.Array[ctypes.c_char]") -> tuple[int, int]:
    return ctypes.addressof(buffer), len(buffer)
