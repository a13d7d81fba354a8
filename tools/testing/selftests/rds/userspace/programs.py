# SPDX-License-Identifier: GPL-2.0
"""Running rdsctl and the samples: in the lab those that run_all has built, elsewhere from PATH."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from lib import check, lab, require
from lib.config import Config, Site, any_fabric, native, two_kernels

BUILT = Path("build").resolve()
_COPIES = Path("/tmp/programs")


def each_module(config: Config) -> bool:
    """Needs two machines, with rds_rust on the remote one.

    That is enough for what does not depend on the fabric: node 1 runs rds_rust, and then C.
    """
    return any_fabric(config) and two_kernels(config) and config.modules[1] == "rust"


def native_rxe(config: Config) -> bool:
    """Needs two machines with rds_rust.

    The fabric makes no difference, so the lab uses rxe alone.
    """
    return native(config) and each_module(config)


def path(name: str) -> str:
    """A copy in memory, since the share is uncached and may be closed to other users."""
    if require.site() != Site.LAB:
        return require.program(name)
    if not (_COPIES / name).exists():
        _COPIES.mkdir(exist_ok=True)
        shutil.copy(BUILT / name, _COPIES)
    return str(_COPIES / name)


def command(line: str) -> list[str]:
    name, *arguments = line.split()
    return [path(name), *arguments]


def run(line: str, status: int = 0, root: bool = True) -> subprocess.CompletedProcess[str]:
    user = None if root else lab.NOBODY
    done = subprocess.run(command(line), capture_output=True, text=True, check=False, user=user)
    if done.returncode != status:
        raise check.Failure(
            f"`{line}` ended with {done.returncode}, not {status}:\n{done.stdout}{done.stderr}"
        )
    return done


def rdsctl(arguments: str, status: int = 0, root: bool = True) -> str:
    return run(f"rdsctl {arguments}", status, root).stdout


def query(arguments: str, status: int = 0, root: bool = True) -> Any:
    return json.loads(rdsctl(f"{arguments} --json", status, root))


def expect_error(arguments: str, status: int, words: str, root: bool = True) -> None:
    expect_in(run(f"rdsctl {arguments}", status, root).stderr, words)


def expect_in(text: str, *parts: str) -> None:
    for part in parts:
        check.that(part in text, f"{part!r} is in:\n{text}")
