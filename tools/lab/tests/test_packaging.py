# SPDX-License-Identifier: GPL-2.0
"""What make says to a kernel that will not do. "make test-install" tries a real one."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

from rdslab.cache import CHECKOUT

RUSTC = "rustc 1.85.1 (4eb161250 2025-03-15)"
OPTIONS = ("RUST", "MODULES", "INET", "INFINIBAND", "INFINIBAND_ADDR_TRANS")


class Refusals(unittest.TestCase):
    def setUp(self):
        self.top = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.kdir = self.top / "kernel"
        for directory in ("bin", "kernel/include/config", "kernel/rust"):
            (self.top / directory).mkdir(parents=True)
        self.metadata = self.kdir / "rust/libkernel.rmeta"
        self.metadata.touch()
        (self.kdir / "Makefile").write_text("$(error kbuild ran with LLVM=$(LLVM))\n")
        self.tool("rustc", f"echo '{RUSTC}'")
        self.tool("bindgen", "true")
        self.kernel()

    def tool(self, name, script):
        path = self.top / "bin" / name
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def kernel(self, release="7.3.4-amd64", options=OPTIONS):
        config = "".join(f"CONFIG_{option}=y\n" for option in options)
        config += f"CONFIG_RUSTC_VERSION_TEXT={RUSTC}\n"
        (self.kdir / "include/config/auto.conf").write_text(config)
        (self.kdir / "include/config/kernel.release").write_text(f"{release}\n")

    def make(self, *arguments):
        path = f"{self.top}/bin:{os.environ['PATH']}"
        command = ["make", "--silent", f"KDIR={self.kdir}", *arguments]
        result = subprocess.run(
            command, cwd=CHECKOUT, env={"PATH": path}, capture_output=True, text=True, check=False
        )
        self.assertNotEqual(result.returncode, 0)
        return result.stdout + result.stderr

    def expect_one_line(self, pattern, *arguments):
        (line,) = self.make(*arguments).splitlines()
        self.assertRegex(line, pattern)

    def test_a_fit_kernel_reaches_kbuild_with_its_compiler(self):
        for release in ("7.3", "7.3.0-rc1", "7.3-amd64"):
            self.kernel(release)
            self.assertIn("kbuild ran with LLVM=.", self.make())
        self.kernel(options=(*OPTIONS, "CC_IS_CLANG"))
        self.assertIn("kbuild ran with LLVM=1.", self.make())
        self.assertIn("kbuild ran with LLVM=-19.", self.make("LLVM=-19"))

    def test_no_kernel(self):
        self.expect_one_line(
            "/none is not a prepared kernel tree: install", "KDIR=/none", "install"
        )

    def test_other_versions(self):
        for release in ("6.12.1", "7.30.1", "7.4.0", "17.3.0"):
            self.kernel(release)
            self.expect_one_line(f"Linux {release} is not supported: install Linux 7.3")

    def test_each_missing_option(self):
        for option in OPTIONS:
            self.kernel(options=set(OPTIONS) - {option})
            self.expect_one_line(rf"use a kernel with CONFIG_{option}=y|lacks CONFIG_{option}: use")

    def test_the_c_module_built_in(self):
        self.kernel(options=(*OPTIONS, "RDS"))
        self.expect_one_line("built in: use a kernel with CONFIG_RDS=m")

    def test_the_wrong_tools(self):
        self.tool("newer", "echo rustc 1.90.0")
        self.expect_one_line(
            r"needs rustc 1\.85\.1 .* this is rustc 1\.90\.0: install", "RUSTC=newer"
        )
        self.expect_one_line("this is no rustc: install", "RUSTC=absent")
        self.expect_one_line("bindgen is missing: install", "BINDGEN=absent")

    def test_headers_without_metadata(self):
        self.metadata.unlink()
        self.tool("dpkg-query", "false")
        self.expect_one_line("lack the Rust metadata: install your distribution's")
        self.tool(
            "dpkg-query", "case $4 in *source*) echo 7.3.8-1;; flex) ;; *) echo 7.3.4-1;; esac"
        )
        self.expect_one_line(r"apt install linux-source-7\.3=7\.3\.4-1 flex\.")
