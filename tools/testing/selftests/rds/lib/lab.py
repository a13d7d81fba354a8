# SPDX-License-Identifier: GPL-2.0
"""What a node is told about itself, by tools/lab/run or by rds.py, and running commands there.

`run`, `succeeds` and `write` change the node, so they skip the case where that is not allowed.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lib import require
from lib.check import Failure

LOOPBACK = "127.0.0.1"
# Reserved for documentation, so no host has it.
ABSENT = "192.0.2.254"
NOBODY = 65534

_NETWORK_TOOLS = ("ip", "rdma", "tc")
_HARMLESS_FILES = ("/proc/self/", "/proc/sys/vm/stat_refresh")


def setting(name: str) -> str:
    return os.environ[f"RDS_{name}"]


def netdevs() -> list[str]:
    """One for each link."""
    return [os.environ[name] for name in ("RDS_NETDEV", "RDS_NETDEV2") if name in os.environ]


def is_first() -> bool:
    return setting("GUEST") == "1"


def runs_rust() -> bool:
    return setting("MODULE") == "rds_rust"


def over_tcp() -> bool:
    return setting("PROVIDER") == "tcp"


def run(command: str) -> str:
    """As `output`, for a command that changes the node."""
    _require_permission(command)
    return output(command)


def output(command: str) -> str:
    """Run a command without a shell; it must succeed. Returns its output."""
    done = attempt(command)
    if done.returncode:
        raise Failure(f"`{command}` ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def succeeds(command: str) -> bool:
    _require_permission(command)
    return attempt(command).returncode == 0


def attempt(command: str) -> subprocess.CompletedProcess[str]:
    """As `output`, for a command that may fail."""
    words = command.split()
    try:
        return subprocess.run(
            words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
        )
    except FileNotFoundError:
        raise require.Skip(f"needs {words[0]}") from None


def _require_permission(command: str) -> None:
    program = command.split()[0]
    change = require.network_change if program in _NETWORK_TOOLS else require.kernel_change
    change(f"run {program}")


def read(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read().strip()


def write(path: str, value: object) -> None:
    if not path.startswith(_HARMLESS_FILES):
        require.kernel_change(f"write to {path}")
    with open(path, "wb", buffering=0) as file:
        file.write(f"{value}\n".encode())


@contextmanager
def unprivileged() -> Iterator[None]:
    """An effective user other than root has no effective capabilities."""
    os.setresuid(NOBODY, NOBODY, 0)
    try:
        yield
    finally:
        os.setresuid(0, 0, 0)
