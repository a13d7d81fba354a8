# SPDX-License-Identifier: GPL-2.0
"""What tools/lab/run tells a guest, and running commands there."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lib.check import Failure

LOOPBACK = "127.0.0.1"
# On the guests' private link, and assigned to neither.
ABSENT = "192.0.2.254"
NOBODY = 65534


def setting(name: str) -> str:
    return os.environ[f"RDS_{name}"]


def is_first() -> bool:
    return setting("GUEST") == "1"


def runs_rust() -> bool:
    return setting("MODULE") == "rds_rust"


def run(command: str) -> str:
    """Run a command without a shell; it must succeed. Returns its output."""
    done = subprocess.run(
        command.split(), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    if done.returncode:
        raise Failure(f"`{command}` ended with status {done.returncode}:\n{done.stdout}")
    return done.stdout


def succeeds(command: str) -> bool:
    return subprocess.run(command.split(), capture_output=True, check=False).returncode == 0


def read(path: str) -> str:
    with open(path, encoding="ascii") as file:
        return file.read().strip()


def write(path: str, value: object) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(f"{value}\n".encode())


@contextmanager
def unprivileged() -> Iterator[None]:
    """An effective user other than root has no effective capabilities."""
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(0)
