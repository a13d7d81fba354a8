# SPDX-License-Identifier: GPL-2.0
"""A memory cgroup with a limit, and running a part of a case in it."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from lib import lab, require


class Cgroup:
    def __init__(self, root: str, path: str) -> None:
        self._root, self._path = root, path

    def id(self) -> int:
        return os.stat(self._path).st_ino

    def current(self) -> int:
        return int(lab.read(f"{self._path}/memory.current"))

    def _figure(self, file: str, name: str) -> int:
        rows = dict(line.split() for line in lab.read(f"{self._path}/{file}").splitlines())
        return int(rows[name])

    def times_at_the_limit(self) -> int:
        return self._figure("memory.events", "max")

    @contextmanager
    def entered(self) -> Iterator[None]:
        """A socket belongs to the cgroup in which it was made."""
        home = lab.read("/proc/self/cgroup").rpartition("0::")[2]
        lab.write(f"{self._path}/cgroup.procs", os.getpid())
        try:
            yield
        finally:
            lab.write(f"{self._root}{home}/cgroup.procs", os.getpid())


@contextmanager
def limited(limit: int) -> Iterator[Cgroup]:
    require.kernel_change("make a cgroup")
    with tempfile.TemporaryDirectory() as root:
        lab.run(f"mount -t cgroup2 none {root}")
        try:
            controllers = lab.read(f"{root}/cgroup.controllers").split()
            require.that("memory" in controllers, "the memory controller of cgroup v2")
            lab.write(f"{root}/cgroup.subtree_control", "+memory")
            path = tempfile.mkdtemp(prefix="rds-", dir=root)
            try:
                lab.write(f"{path}/memory.max", limit)
                yield Cgroup(root, path)
            finally:
                os.rmdir(path)
        finally:
            lab.run(f"umount {root}")
