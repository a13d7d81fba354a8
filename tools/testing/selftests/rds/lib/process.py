# SPDX-License-Identifier: GPL-2.0
"""Runs one case in a process of its own, so that a hang or a failure leaves nothing open."""

import contextlib
import faulthandler
import glob
import os
import select
import signal
import sys
import traceback
from collections.abc import Callable

from lib import lab

SECONDS_TO_DIE = 20


class CaseProcess:
    def __init__(self, work: Callable[[], None]) -> None:
        self._output = os.memfd_create("case output")
        self._pid = os.fork()
        if self._pid == 0:
            os._exit(self._child(work))
        self._exited = os.pidfd_open(self._pid)

    def _child(self, work: Callable[[], None]) -> int:
        try:
            os.setsid()
            os.dup2(self._output, sys.stdout.fileno())
            os.dup2(self._output, sys.stderr.fileno())
            faulthandler.enable()
            work()
        except (EOFError, ConnectionResetError, BrokenPipeError):
            print("the other guest has left")
            return 1
        except BaseException:
            traceback.print_exc()
            return 1
        return 0

    def fileno(self) -> int:
        """Readable once the process has ended."""
        return self._exited

    def sleepers(self) -> list[str]:
        """Where in the kernel each of its threads is."""
        found = []
        for task in glob.glob(f"/proc/{self._pid}/task/*"):
            with contextlib.suppress(OSError):
                found.append(lab.read(f"{task}/wchan"))
        return found

    def abort(self) -> bool:
        """Make it print its stacks and die. False if it is stuck in the kernel."""
        os.kill(self._pid, signal.SIGABRT)
        return bool(select.select([self], [], [], SECONDS_TO_DIE)[0])

    def output(self) -> str:
        return os.pread(self._output, 1 << 16, 0).decode(errors="replace")

    def reap(self) -> bool:
        """End whatever it started. True if it succeeded."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)
        os.close(self._exited)
        os.close(self._output)
        return os.waitpid(self._pid, 0)[1] == 0
