# SPDX-License-Identifier: GPL-2.0
"""The lab's fixes to the kernel. The source is shared, so patched copies are mounted over it."""

import re
import shutil
import subprocess
from pathlib import Path

from . import cache
from .console import LabError
from .root import Mount, Root


def texts(within: str = "") -> dict[str, str]:
    """Here and below, `within` selects the patches of one directory of the source."""
    found = {path.name: path.read_text() for path in (cache.LAB / "patches").glob("*.patch")}
    return {name: text for name, text in sorted(found.items()) if f"\n+++ b/{within}" in text}


def files(within: str = "") -> list[str]:
    """The files that the patches change, relative to the top of the source."""
    text = "".join(texts(within).values())
    return sorted(set(re.findall(r"^\+\+\+ b/(\S+)", text, re.MULTILINE)))


def apply(tools: Root, source: Path, copies: Path, within: str = "") -> list[Mount]:
    """Returns the mounts that put the patched `copies` in place."""
    for name in files(within):
        (copies / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / name, copies / name)

    def patch(text: str, *options: str) -> bool:
        argv = ["patch", "--force", "--strip=1", *options]
        command = tools.command(argv, [Mount(copies, "/out", writable=True)], cwd="/out")
        done = subprocess.run(command, input=text, text=True, capture_output=True, check=False)
        return done.returncode == 0

    for name, text in texts(within).items():
        # A newer source may have the fix already.
        if not (patch(text, "--reverse", "--dry-run") or patch(text)):
            raise LabError(f"tools/lab/patches/{name} does not apply to {source}")
    return [Mount(copies / name, f"/linux/{name}") for name in files(within)]
