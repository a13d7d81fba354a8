# SPDX-License-Identifier: GPL-2.0
"""A call on a thread of its own, which a case can watch fall asleep and can interrupt."""

import os
import signal
import threading
import traceback
from collections.abc import Callable
from typing import Generic, TypeVar

from lib import check, lab

T = TypeVar("T")


class Background(Generic[T]):
    """An exception in `work` fails the case at once, whatever the main thread is waiting for."""

    _result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self._thread = threading.Thread(target=self._run, args=(work,), daemon=True)
        self._thread.start()

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._result = work()
        except Exception:
            traceback.print_exc()
            os._exit(1)

    @property
    def done(self) -> bool:
        return not self._thread.is_alive()

    def result(self) -> T:
        self._thread.join()
        return self._result

    def wait_until_asleep(self) -> None:
        """Return once the call sleeps, interruptibly, in the kernel."""
        check.wait_until(lambda: self.done or self._asleep())
        check.that(not self.done, "the call blocks")

    def interrupt(self) -> None:
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.pthread_kill(self._thread.ident or 0, signal.SIGUSR1)

    def _asleep(self) -> bool:
        task = f"/proc/self/task/{self._thread.native_id}"
        try:
            where = lab.read(f"{task}/wchan")
            state = lab.read(f"{task}/stat").rpartition(") ")[2][0]
        except (FileNotFoundError, ProcessLookupError):
            return False
        # A futex wait is the thread queueing for the interpreter's lock.
        return state == "S" and where != "0" and "futex" not in where
