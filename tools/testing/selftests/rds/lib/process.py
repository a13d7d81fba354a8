# SPDX-License-Identifier: GPL-2.0
"""Runs one case in a process of its own, so that a hang or a failure leaves nothing open."""

import contextlib
import faulthandler
import glob
import os
import resource
import select
import signal
import sys
import traceback
from collections.abc import Callable
from enum import IntEnum

from lib import lab
from lib.require import Skip

SECONDS_TO_DIE = 20


class Status(IntEnum):
    """How one half of a case ended. The numbers are kselftest's, where it has one."""

    PASSED = 0
    FAILED = 1
    # It could not go on without the other half.
    ABANDONED = 3
    SKIPPED = 4


class CaseProcess:
    def __init__(self, work: Callable[[], None]) -> None:
        self._output = os.memfd_create("case output")
        self._dismissed = False
        self._pid = os.fork()
        if self._pid == 0:
            os._exit(self._child(work))
        self._exited = os.pidfd_open(self._pid)

    def _child(self, work: Callable[[], None]) -> Status:
        try:
            os.setsid()
            os.dup2(self._output, sys.stdout.fileno())
            os.dup2(self._output, sys.stderr.fileno())
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            faulthandler.enable()
            work()
        except Skip as reason:
            print(reason)
            return Status.SKIPPED
        except (EOFError, ConnectionResetError, BrokenPipeError):
            print("the other node has left")
            return Status.ABANDONED
        except BaseException:
            traceback.print_exc()
            return Status.FAILED
        return Status.PASSED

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
        return self.wait()

    def dismiss(self) -> bool:
        """End it through no fault of its own. False if it is stuck in the kernel."""
        self._dismissed = True
        os.kill(self._pid, signal.SIGKILL)
        return self.wait()

    def wait(self) -> bool:
        """For a process that is about to end. False if it does not."""
        return bool(select.select([self], [], [], SECONDS_TO_DIE)[0])

    def output(self) -> str:
        return os.pread(self._output, 1 << 16, 0).decode(errors="replace")

    def kill_all(self) -> None:
        """End it and whatever it started."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._pid, signal.SIGKILL)

    def reap(self) -> Status:
        os.close(self._exited)
        os.close(self._output)
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if self._dismissed and code == -signal.SIGKILL:
            return Status.ABANDONED
        return Status(code) if code in tuple(Status) else Status.FAILED
