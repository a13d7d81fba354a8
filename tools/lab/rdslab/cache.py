# SPDX-License-Identifier: GPL-2.0
"""The cache outside the checkout: keys, locks and completion stamps."""

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from .console import say

LAB = Path(__file__).resolve().parent.parent
CHECKOUT = LAB.parent.parent

# A scratch directory is unlocked for a moment after it is made.
_SCRATCH_GRACE_SECONDS = 60


def directory(*parts: str) -> Path:
    """A directory in the cache, created if it is missing."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    top = Path(os.environ.get("RDS_LAB_CACHE") or user_cache / "rds_rust")
    path = top.absolute().joinpath(*parts)
    path.mkdir(parents=True, exist_ok=True)
    return path


def key(*inputs: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(inputs))).hexdigest()[:12]


def checkout_output() -> Path:
    """Where everything that is built from this checkout goes."""
    return directory("checkouts", key(str(CHECKOUT)))


def remove_tree(path: Path) -> None:
    if path.exists():
        shutil.rmtree(path)


@dataclass(frozen=True)
class Entry:
    """Something built once and shared between runs. It counts only once it is stamped."""

    path: Path

    @property
    def log(self) -> Path:
        return self._beside("log")

    def stamp(self) -> str | None:
        try:
            return self._beside("done").read_text()
        except FileNotFoundError:
            return None

    def set_stamp(self, content: str) -> None:
        pending = self._beside("done.new")
        pending.write_text(content)
        pending.replace(self._beside("done"))

    def clear_stamp(self) -> None:
        self._beside("done").unlink(missing_ok=True)

    @contextmanager
    def locked(self, *, shared: bool = False) -> Iterator[None]:
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        with self._beside("lock").open("a") as lock:
            try:
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"waiting for another run that is working on {self.path}")
                fcntl.flock(lock, mode)
            yield

    def ensure(self, build: Callable[[], None], revision: str = "") -> None:
        """Call `build` unless it has already run to its end for this revision."""
        if self.stamp() == revision:
            return
        with self.locked():
            if self.stamp() != revision:
                self.clear_stamp()
                build()
                self.set_stamp(revision)

    def _beside(self, suffix: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{suffix}")


@contextmanager
def scratch() -> Iterator[Path]:
    """A private directory. If its owner is killed, a later run removes it."""
    parent = directory("scratch")
    for other in parent.iterdir():
        with suppress(BlockingIOError, FileNotFoundError):
            if time.time() - other.stat().st_mtime > _SCRATCH_GRACE_SECONDS:
                with _claimed(other):
                    shutil.rmtree(other)
    path = Path(tempfile.mkdtemp(dir=parent))
    with _claimed(path):
        try:
            yield path
        finally:
            shutil.rmtree(path)


@contextmanager
def _claimed(path: Path) -> Iterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
