# SPDX-License-Identifier: GPL-2.0
"""A process that takes a socket over, so that its exit or its death is what closes it."""

import os
import signal
import socket
import traceback
from collections.abc import Callable

from lib import check, lab


class Child:
    """It has done `work` when this returns. It goes on to call `then`, and exits."""

    def __init__(
        self,
        sock: socket.socket,
        work: Callable[[], object],
        then: Callable[[], object] = signal.pause,
    ) -> None:
        parent, child = socket.socketpair()
        with parent, child:
            self.pid = os.fork()
            if self.pid == 0:
                try:
                    child.recv(1)
                    work()
                    child.send(b"!")
                    then()
                except BaseException:
                    traceback.print_exc()
                    os._exit(1)
                os._exit(0)
            sock.close()
            child.close()
            parent.send(b"!")
            check.equal(parent.recv(1), b"!", "word from the child")

    def wait_until_asleep(self) -> None:
        check.wait_until(lambda: self._state() != "R")
        check.that(self._state() != "Z", "the child blocks")

    def kill(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        self.wait(-signal.SIGKILL)

    def wait(self, expected: int = 0) -> None:
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        check.equal(status, expected, "exit status of the child")

    def _state(self) -> str:
        return lab.read(f"/proc/{self.pid}/stat").rpartition(") ")[2][0]
