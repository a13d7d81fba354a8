# SPDX-License-Identifier: GPL-2.0
"""This checkout's module against the released one, which is built from the repository's history."""

import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from rdslab import cache, kernel, process
from rdslab.cache import CHECKOUT, LAB
from rdslab.root import Mount

RELEASE = "5b0fc5f997085a1db6be66a04165d1e58b68ee04"
SELFTESTS = CHECKOUT / "tools/testing/selftests/rds"
MODULE = "rds_rust.ko"


def released_source() -> bytes:
    """As a tar archive."""
    # The suite may run as the root of a user namespace, to whom the checkout does not belong.
    git = ["git", "-c", f"safe.directory={CHECKOUT}", "-C", str(CHECKOUT)]
    problem = f"this test builds the release from commit {RELEASE}"
    if not shutil.which("git"):
        raise AssertionError(f"{problem}, and needs git for that")
    command = [*git, "archive", RELEASE, "Kbuild", "rds_rust"]
    archive = subprocess.run(command, capture_output=True, check=False)
    if archive.returncode:
        raise AssertionError(
            f"{problem}, which {CHECKOUT} lacks. Use a clone with the whole history "
            f"(git fetch --unshallow). git said: {archive.stderr.decode().strip()}"
        )
    return archive.stdout


def released_module() -> Path:
    source, target = released_source(), kernel.ensure("fast")
    entry = cache.Entry(cache.directory("releases") / f"{RELEASE[:12]}-{target.build_dir.name}")

    def build() -> None:
        cache.remove_tree(entry.path)
        entry.path.mkdir()
        subprocess.run(["tar", "-x", "--no-same-owner", "-C", entry.path], input=source, check=True)
        make = target.make("-C", "/kernel", "M=/out", "modules")
        mounts = [*target.mounts(), Mount(entry.path, "/out", writable=True)]
        with target.entry.locked(shared=True):
            process.run_logged(target.root.command(make, mounts), entry.log)

    entry.ensure(build, target.entry.stamp() or "")
    return entry.path / MODULE


class ReleasedPeer(unittest.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.share = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        shutil.copy(released_module(), cls.share)
        for package in ("faults", "lib"):
            shutil.copytree(SELFTESTS / package, cls.share / package)

    def run_cases(self, provider: str) -> None:
        # With a page pool, rxe can deadlock when a busy link is ended; see kernel-faults.rst.
        command = ["env", "RDS_LAB_PAGE_POOL=0", str(LAB / "run"), "--provider", provider]
        command += ["--cpus", "2", "--share", str(self.share), "--"]
        command += ["python3", "-B", "-m", "faults.released_guest", MODULE]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)

    def test_over_rxe(self) -> None:
        self.run_cases("rxe")

    def test_over_siw(self) -> None:
        self.run_cases("siw")
