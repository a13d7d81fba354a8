# SPDX-License-Identifier: GPL-2.0
"""Child processes that cannot outlive the lab."""

import os
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .console import LabError, duration, say

_HEARTBEAT_SECONDS = 60
_CLEANUP_SECONDS = 3
_LOG_TAIL_LINES = 25


def contained(command: Sequence[str]) -> list[str]:
    """Wrap a command so that its processes and mounts all end with it, and it with us."""
    die_with_parent = ["setpriv", "--pdeathsig", "KILL"]
    namespaces = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if os.geteuid() != 0:
        namespaces.append("--map-root-user")
    return [*die_with_parent, *namespaces, "--", *command]


@contextmanager
def started(
    command: Sequence[str],
    *,
    output: IO[bytes] | int | None = None,
    interactive: bool = False,
    pass_fds: Sequence[int] = (),
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command, and kill it at the end of the block if it is still running."""
    with subprocess.Popen(
        command,
        stdin=None if interactive else subprocess.DEVNULL,
        stdout=output,
        stderr=None if output is None else subprocess.STDOUT,
        pass_fds=pass_fds,
    ) as child:
        try:
            yield child
        except KeyboardInterrupt:
            # The terminal signalled the child too: let make delete half-written targets.
            with suppress(subprocess.TimeoutExpired):
                child.wait(_CLEANUP_SECONDS)
            raise
        finally:
            child.kill()


def run_logged(command: Sequence[str], log: Path) -> None:
    """Run a long command with its output in `log`, showing signs of life."""
    begun = time.monotonic()
    with log.open("wb") as output, started(command, output=output) as child:
        while child.returncode is None:
            try:
                child.wait(_HEARTBEAT_SECONDS)
            except subprocess.TimeoutExpired:
                say(f"  {duration(time.monotonic() - begun)}: {_tail(log, 1).strip()[:70]}")
    if child.returncode != 0:
        raise LabError(f"that failed; {log} ends with:\n{_tail(log, _LOG_TAIL_LINES)}")


def _tail(log: Path, lines: int) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:])
