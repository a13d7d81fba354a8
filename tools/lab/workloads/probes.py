# SPDX-License-Identifier: GPL-2.0
"""What the benchmark asks of each guest's kernel."""

import ctypes
import os
import re
import shutil
import socket
import struct
import subprocess
from collections import Counter
from pathlib import Path

SHARE = Path.cwd()

_SOL_RDS = 276
_RDS_INFO_COUNTERS = 10000
_COUNTER = struct.Struct("32sQ")
_MAX_COUNTERS = 512
# Free memory, and memory that follows the processes and their files.
_NOT_HELD = ("MemFree", "AnonPages", "Cached", "SReclaimable", "PageTables", "KernelStack")

_libc = ctypes.CDLL(None, use_errno=True)


def counters() -> dict[str, int]:
    """Those of the whole guest. C's are global, and rds_rust's are each namespace's own."""
    total = Counter(_own_counters())
    for namespace in Path("/run/netns").glob("*") if Path("/sys/module/rds_rust").exists() else ():
        with open("/proc/thread-self/ns/net") as home, namespace.open() as other:
            _enter(other.fileno())
            total.update(_own_counters())
            _enter(home.fileno())
    return total


def _enter(namespace: int) -> None:
    if _libc.setns(namespace, 0) < 0:
        raise OSError(ctypes.get_errno(), "cannot enter a network namespace")


def _own_counters() -> dict[str, int]:
    # socket.getsockopt() reads at most 1 KiB.
    records = ctypes.create_string_buffer(_COUNTER.size * _MAX_COUNTERS)
    length = ctypes.c_uint(len(records))
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as sock:
        arguments = _SOL_RDS, _RDS_INFO_COUNTERS, records, ctypes.byref(length)
        if _libc.getsockopt(sock.fileno(), *arguments) < 0:
            raise OSError(ctypes.get_errno(), "cannot read the RDS counters")
    pairs = _COUNTER.iter_unpack(records.raw[: length.value])
    return {name.partition(b"\0")[0].decode(): value for name, value in pairs}


def kernel_kib() -> int:
    """The memory that the kernel holds for itself, however it was allocated."""
    Path("/proc/sys/vm/stat_refresh").write_text("1")
    meminfo, zoneinfo = Path("/proc/meminfo").read_text(), Path("/proc/zoneinfo").read_text()
    kib = {name: int(value) for name, value in re.findall(r"(\S+): +(\d+) kB", meminfo)}
    # MemFree leaves out the free pages on each CPU's own lists.
    cached_pages = sum(map(int, re.findall(r" count: +(\d+)", zoneinfo)))
    cached_kib = cached_pages * os.sysconf("SC_PAGESIZE") // 1024
    return kib["MemTotal"] - sum(kib[name] for name in _NOT_HELD) - cached_kib


def set_busy_read(microseconds: int) -> None:
    Path("/proc/sys/net/core/busy_read").write_text(str(microseconds))


def share_symbols() -> None:
    shutil.copyfile("/proc/kallsyms", SHARE / f"symbols.{os.environ['RDS_GUEST']}")


def empty_pools() -> None:
    """Reload rds_rust. The C module would crash, and its buffers belong to connections anyway."""
    if os.environ["RDS_MODULE"] == "rds_rust":
        subprocess.run(["modprobe", "-r", "rds_rust"], check=True)
        subprocess.run(["modprobe", "rds_rust"], check=True)


def serve_neighbours() -> None:
    """It is started only when wanted, since its sockets keep the module from being reloaded."""
    if os.environ["RDS_GUEST"] == "2":
        server = subprocess.Popen(["python3", "neighbours.py", "serve"], stdout=subprocess.PIPE)
        if not (server.stdout and server.stdout.readline()):
            raise subprocess.SubprocessError("the neighbours' server did not start")
