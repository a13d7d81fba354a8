# SPDX-License-Identifier: GPL-2.0
"""Starting a node's half: here, in a namespace, or over ssh."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from lib import require
from lib.check import Failure
from lib.process import Status
from standalone import topology
from standalone.topology import End

DIRECTORY = Path(__file__).resolve().parents[1]
# A half's first line starts with this. ssh may have had its say before.
READY = "node:"

_NOT_FOR_THE_REMOTE = ("build", "net.config")
# The remote node needs nothing installed: the cases arrive on the standard input.
_UNPACK_AND_RUN = """
python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {{ echo {too_old}; exit; }}
directory=$(mktemp -d) || exit
trap 'rm -rf "$directory"' EXIT
PATH=$PATH:/usr/sbin:/sbin
cd "$directory" && tar -xo && {command}
"""


class Half:
    """It ends with `cleanup`. Raises Skip or Failure if the node is not fit."""

    def __init__(self, name: str, end: End, orders: object, cleanup: ExitStack) -> None:
        arguments = ["-B", "-m", "standalone.half", json.dumps(orders)]
        if end.ssh:
            self._start_over_ssh(end.ssh, arguments, cleanup)
        else:
            self._start([*topology.entering(end), sys.executable, *arguments], cleanup)
        self.description = self._wait_until_ready(name)

    def _start(
        self, command: list[str], cleanup: ExitStack, stdin: int = subprocess.DEVNULL
    ) -> None:
        self._process = subprocess.Popen(
            command,
            cwd=DIRECTORY,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            # A half must get one signal alone, from `_stop`. ssh may need the terminal.
            process_group=0 if stdin == subprocess.DEVNULL else None,
        )
        cleanup.callback(self._stop)

    def _start_over_ssh(self, target: str, arguments: list[str], cleanup: ExitStack) -> None:
        too_old = f"{READY} {json.dumps([Status.SKIPPED, 'needs Python 3.11'])}"
        script = _UNPACK_AND_RUN.format(
            too_old=shlex.quote(too_old), command=shlex.join(["python3", *arguments])
        )
        names = sorted(set(os.listdir(DIRECTORY)) - set(_NOT_FOR_THE_REMOTE))
        pack = [require.program("tar"), "-c", "--", *(name for name in names if name[0] != ".")]
        ssh = [require.program("ssh"), "-T", "--", target, shlex.join(["sh", "-c", script])]
        with subprocess.Popen(pack, cwd=DIRECTORY, stdout=subprocess.PIPE) as tar:
            assert tar.stdout
            self._start(ssh, cleanup, tar.stdout.fileno())
            # Leaving the block closes this end of the pipe, and waits until ssh has read it all.

    def _wait_until_ready(self, name: str) -> str:
        before = ""
        for line in self._process.stdout or ():
            if line.startswith(READY):
                status, text = json.loads(line.removeprefix(READY))
                if status == Status.SKIPPED:
                    raise require.Skip(f"the {name} node {text}")
                if status == Status.FAILED:
                    raise Failure(f"on the {name} node, {text}")
                return f"{name}: {text}"
            before += line
        raise Failure(f"the {name} half did not start:\n{before}")

    def follow(self, prefix: str = "") -> int:
        """Print its output until it ends. Returns its exit status."""
        for line in self._process.stdout or ():
            print(prefix + line, end="", flush=True)
        return self._process.wait()

    def _stop(self) -> None:
        """Over ssh this ends only the client. The half leaves when it finds itself alone."""
        self._process.terminate()
        self._process.communicate()
