# SPDX-License-Identifier: GPL-2.0
"""The sysctls, mostly of net.rds, and the bounds that rds_rust puts on its rings."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager

from lib import lab, require

ROOT = "/proc/sys/net/rds"

SMALLEST_SEND_RING = 2
SMALLEST_WINDOW = 3
LONGEST_SIGNAL_INTERVAL = 64
# The most payload that one native frame carries, to within its headers.
NATIVE_FRAME = 16384


def get(name: str) -> int:
    require.that(os.path.isdir(ROOT), "the initial namespace, to read a sysctl")
    return int(lab.read(f"{ROOT}/{name}"))


def put(name: str, value: object) -> None:
    require.kernel_change("set a sysctl")
    lab.write(f"{ROOT}/{name}", value)


@contextmanager
def changed(path: str, value: object) -> Iterator[None]:
    """For one outside net.rds, which nothing else puts back after the case."""
    usual = lab.read(path)
    lab.write(path, value)
    try:
        yield
    finally:
        lab.write(path, usual)


def read_all() -> dict[str, int]:
    """But for those of TCP, whose default cannot be written back."""
    names = os.listdir(ROOT) + glob.glob("ib/*", root_dir=ROOT)
    return {name: get(name) for name in names if os.path.isfile(f"{ROOT}/{name}")}


def size_rings(send_ring: int = 0, window: int = 0, signal_interval: int = 0) -> None:
    """Size the connections that rds_rust makes from now on. The C module keeps its defaults."""
    wanted = {"max_send_wr": send_ring, "max_recv_wr": window, "max_unsignaled_wr": signal_interval}
    for name, value in wanted.items():
        if value and lab.runs_rust():
            put(f"ib/{name}", value)
