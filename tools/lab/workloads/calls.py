# SPDX-License-Identifier: GPL-2.0
"""Counting the RDS modules' calls to the kernel's allocators, and their waits for locks.

A call belongs to the innermost module on its stack, so the provider's packets do not count.
This uses the system call directly, because perf takes longer to start than a sample lasts.
"""

import bisect
import ctypes
import fcntl
import mmap
import os
import struct
from collections.abc import Iterator
from pathlib import Path

# For each count, its tracepoints, and the calls that one sample stands for. A prime keeps out of
# step with the calls of a message.
_SAMPLED = {
    "allocations": (("kmem/kmalloc", "kmem/kmem_cache_alloc", "kmem/mm_page_alloc"), 17),
    "lock_waits": (("lock/contention_begin",), 1),
}
# These are counted in every trace, each one.
_REGION_TRACEPOINTS = ("rdma_core/mr_alloc", "rdma_core/mr_dereg")
_RING_BYTES = 4 << 20

_SYS_PERF_EVENT_OPEN = 298
_TYPE_TRACEPOINT = 2
_SAMPLE_CALLCHAIN = 1 << 5
_DISABLED = 1
_EXCLUDE_CALLCHAIN_USER = 1 << 22
_IOC_ENABLE = 0x2400
_RECORD_SAMPLE = 9
_DATA_HEAD_OFFSET = 1024
# type, size, config, sample_period, sample_type, read_format, flags
_ATTRIBUTES = struct.Struct("IIQQQQQ16x")
# type, size, and the depth of the stack
_SAMPLE = struct.Struct("I2xHQ")


class Trace:
    def __init__(self, count: str) -> None:
        self._count = count
        tracepoints, self._period = _SAMPLED[count]
        self._events = self._open(tracepoints)
        self._rings = [mmap.mmap(event, mmap.PAGESIZE + _RING_BYTES) for event in self._events]
        self._counters = self._open(_REGION_TRACEPOINTS)

    def _open(self, tracepoints: tuple[str, ...]) -> list[int]:
        cpus = os.sched_getaffinity(0)
        return [_open_event(name, self._period, cpu) for name in tracepoints for cpu in cpus]

    def start(self) -> None:
        for event in self._events:
            fcntl.ioctl(event, _IOC_ENABLE)
            # The ring keeps the event alive.
            os.close(event)
        for counter in self._counters:
            fcntl.ioctl(counter, _IOC_ENABLE)

    def finish(self) -> dict[str, int]:
        commands = sum(map(_close_counter, self._counters))
        recorded = [_close_ring(ring) for ring in self._rings]
        rows = [line.split() for line in Path("/proc/modules").read_text().splitlines()]
        modules = sorted((int(row[5], 16), row[0]) for row in rows)
        starts = [start for start, _ in modules]
        calls = 0
        for stack in (stack for records in recorded for stack in _stacks(records)):
            # Modules lie above the kernel's own text.
            caller = next((address for address in stack if address >= starts[0]), None)
            if caller and modules[bisect.bisect(starts, caller) - 1][1].startswith("rds"):
                calls += self._period
        return {self._count: calls, "region_commands": commands}


def _open_event(tracepoint: str, period: int, on_cpu: int) -> int:
    event = int(Path(f"/sys/kernel/tracing/events/{tracepoint}/id").read_text())
    sampling = period, _SAMPLE_CALLCHAIN, 0, _DISABLED | _EXCLUDE_CALLCHAIN_USER
    attributes = _ATTRIBUTES.pack(_TYPE_TRACEPOINT, _ATTRIBUTES.size, event, *sampling)
    every_task, cpu, no_group, flags = map(ctypes.c_long, (-1, on_cpu, -1, 0))
    descriptor: int = ctypes.CDLL(None, use_errno=True).syscall(
        _SYS_PERF_EVENT_OPEN,
        ctypes.create_string_buffer(attributes),
        every_task,
        cpu,
        no_group,
        flags,
    )
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), f"cannot trace {tracepoint}")
    return descriptor


def _close_counter(counter: int) -> int:
    with open(counter, "rb", buffering=0) as file:
        count: int = struct.unpack("Q", file.read(8))[0]
    return count


def _close_ring(ring: mmap.mmap) -> bytes:
    with ring:
        (used,) = struct.unpack_from("Q", ring, _DATA_HEAD_OFFSET)
        if used > _RING_BYTES - mmap.PAGESIZE:
            raise OSError("the trace overflowed")
        return ring[mmap.PAGESIZE : mmap.PAGESIZE + used]


def _stacks(records: bytes) -> Iterator[tuple[int, ...]]:
    offset = 0
    while offset < len(records):
        kind, size, depth = _SAMPLE.unpack_from(records, offset)
        if kind != _RECORD_SAMPLE:
            raise OSError("the trace lost samples")
        # The first entry only marks the stack as the kernel's.
        yield struct.unpack_from(f"{depth}Q", records, offset + _SAMPLE.size)[1:]
        offset += size
