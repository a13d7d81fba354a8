# SPDX-License-Identifier: GPL-2.0
"""What make and DKMS say to a kernel that will not do, and how they get a fixed siw.

"make test-install" tries a real kernel.
"""

import os
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from rdslab import root, source
from rdslab.cache import CHECKOUT

RUSTC = "rustc 1.85.1 (4eb161250 2025-03-15)"
OPTIONS = ("RUST", "MODULES", "INET", "INFINIBAND", "INFINIBAND_ADDR_TRANS")
SIW = "drivers/infiniband/sw/siw"
SIW_OPTIONS = (*OPTIONS, "INFINIBAND_VIRT_DMA", "NET_CRC32C", "CRC32")
DANGER = "any TCP client can crash an iWARP node"


class MockKernel(unittest.TestCase):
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

    def run_command(self, *command):
        path = f"{self.top}/bin:{os.environ['PATH']}"
        return subprocess.run(
            command, cwd=CHECKOUT, env={"PATH": path}, capture_output=True, text=True, check=False
        )


class Refusals(MockKernel):
    def make(self, *arguments):
        result = self.run_command("make", "--silent", f"KDIR={self.kdir}", *arguments)
        self.assertNotEqual(result.returncode, 0)
        return result.stdout + result.stderr

    def expect_one_line(self, pattern, *arguments):
        (line,) = self.make(*arguments).splitlines()
        self.assertRegex(line, pattern)

    def test_a_fit_kernel_reaches_kbuild_with_its_compiler(self):
        for release in ("7.2", "7.2.0-rc1", "7.3-amd64", "7.4.1+deb13-arm64-16k", "7.10.1", "10.0"):
            self.kernel(release)
            self.assertIn("kbuild ran with LLVM=.", self.make())
        self.kernel(options=(*OPTIONS, "CC_IS_CLANG"))
        self.assertIn("kbuild ran with LLVM=1.", self.make())
        self.assertIn("kbuild ran with LLVM=-19.", self.make("LLVM=-19"))

    def test_no_kernel(self):
        self.expect_one_line(
            "/none is not a prepared kernel tree: install", "KDIR=/none", "install"
        )

    def test_older_versions(self):
        for release in ("5.4.0", "6.12.1", "7.0.13", "7.1.13-amd64"):
            self.kernel(release)
            self.expect_one_line(f"Linux {release} is too old: install Linux 7.2 or later")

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
        self.kernel("7.10.2-arm64")
        self.expect_one_line(r"apt install linux-source-7\.10=")


class DkmsBuild(MockKernel):
    def build(self):
        """The status, the log, and what reaches the terminal. The shell stands for DKMS."""
        script = f"""
            (tools/packaging/dkms-build {self.kdir} {self.top}/metadata $$) 2>&1
            exit $?
        """
        result = self.run_command("sh", "-c", script)
        return result.returncode, result.stdout, result.stderr.strip()

    def expect_skip(self, cause):
        status, log, said = self.build()
        self.assertEqual(status, 77)
        self.assertRegex(said, f"^rds_rust is not built, .* keeps the C modules. {cause}$")
        self.assertIn(said, log)
        return log

    def test_a_refusal_is_a_skip(self):
        self.kernel("7.1.13")
        self.expect_skip("Linux 7.1.13 is too old.*")

    def test_a_failed_build_is_a_skip_that_gives_the_first_error(self):
        self.kernel("7.4.0")
        for error in ("error[E0425]: gone", "shim.c:1:2: error: gone", "ERROR: modpost: gone"):
            recipe = f"printf '%s\\n' 'CC error.o' '{error}' 'error: later'; false"
            (self.kdir / "Makefile").write_text(f"modules:\n\t@{recipe}\n")
            log = self.expect_skip(f"The build for Linux 7.4.0 failed: {re.escape(error)}")
            self.assertIn("error: later", log)

    def test_a_good_build_says_nothing(self):
        self.tool("make", "echo built")
        self.assertEqual(self.build(), (0, "built\n", ""))


class FixedSiw(MockKernel):
    def setUp(self):
        super().setUp()
        self.kernel(options=SIW_OPTIONS)
        self.source = self.kdir / "source" / SIW
        shutil.copytree(source.ensure(root.ensure()).path / SIW, self.source)
        self.built = self.top / "out/siw"
        self.installed = self.top / "lib/modules/7.3.4-amd64/updates"
        # This kbuild links by concatenating.
        (self.kdir / "Makefile").write_text("modules:\n\tcat $(M)/*.[ch] >$(M)/siw.ko\n")

    def make(self, *arguments):
        places = [f"KDIR={self.kdir}", f"OUTPUT={self.top}/out", f"DESTDIR={self.top}"]
        result = self.run_command("make", "--silent", *places, *arguments)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout + result.stderr

    def build(self):
        self.assertEqual(self.make("siw"), "")
        return (self.built / "siw.ko").read_text()

    def expect_warning(self, cause, cure):
        (line,) = self.make("siw").splitlines()
        self.assertRegex(line, f"{cause}.*{DANGER}.*{cure}")
        self.assertFalse(self.built.exists())

    def named_to_dkms(self):
        """The modules, and the script that DKMS runs after it has installed them."""
        package = Path(tempfile.mkdtemp(dir=self.top))
        (package / "tools").symlink_to(CHECKOUT / "tools")
        conf = (CHECKOUT / "tools/packaging/dkms.conf").read_text()
        (package / "dkms.conf").write_text(conf.replace("/var/cache", str(self.top)))
        script = f"""
            dkms_tree={self.top}/dkms kernel_source_dir={self.kdir}
            kernelver=7.3.4-amd64 arch=x86_64
            . {package}/dkms.conf
            echo "${{BUILT_MODULE_NAME[@]}}" ${{POST_INSTALL%% *}}
        """
        return self.run_command("bash", "-c", script).stdout.split()

    def test_the_source_is_patched_in_a_copy(self):
        self.assertIn("(rds_rust)", self.build())
        self.assertNotIn("rds_rust", (self.source / "siw_main.c").read_text())

    def test_patches_that_the_source_has_are_skipped(self):
        expected = self.build()
        for patch in sorted((CHECKOUT / "siw").glob("*.patch")):
            apply = ["patch", "-p5", "--force", f"-d{self.source}", f"-i{patch}"]
            # Some are only for older kernels.
            if self.run_command(*apply, "--reverse", "--dry-run").returncode:
                done = self.run_command(*apply)
                self.assertEqual(done.returncode, 0, done.stdout)
            self.assertEqual(self.build(), expected, patch.name)

    def test_a_source_that_has_moved_on(self):
        self.build()
        (self.source / "siw_mem.h").write_text("")
        self.expect_warning(r"\.patch does not apply", "use a newer rds_rust")

    def test_built_in(self):
        self.kernel(options=(*SIW_OPTIONS, "RDMA_SIW"))
        self.expect_warning("built in", "CONFIG_RDMA_SIW=m")

    def test_no_source(self):
        shutil.rmtree(self.source)
        self.tool("dpkg-query", "false")
        self.expect_warning("source of Linux 7.3.4-amd64 is missing", "set KDIR")
        self.tool("dpkg-query", "case $4 in *source*) echo 7.3.8-1;; *) echo 7.3.4-1;; esac")
        self.expect_warning("is missing", r"apt install linux-source-7\.3=7\.3\.4-1")

    def test_a_kernel_that_cannot_run_it(self):
        self.kernel()
        self.assertEqual(self.make("siw"), "")
        self.assertFalse(self.built.exists())

    def test_uninstall_removes_only_ours(self):
        self.installed.mkdir(parents=True)
        for content, stays in ((self.build(), False), ("another siw", True)):
            (self.installed / "rds_rust.ko").touch()
            (self.installed / "siw.ko").write_text(content)
            self.make("uninstall")
            self.assertEqual((self.installed / "siw.ko").exists(), stays)

    def test_dkms_is_told_of_what_can_be_built_or_has_been(self):
        both, alone = ["rds_rust", "siw"], ["rds_rust", "tools/packaging/prepare-siw"]
        self.assertEqual(self.named_to_dkms(), both)
        self.kernel("7.4.0", SIW_OPTIONS)
        self.assertEqual(self.named_to_dkms(), both)
        self.kernel("7.1.0", SIW_OPTIONS)
        self.assertEqual(self.named_to_dkms(), alone)
        self.kernel(options=(*SIW_OPTIONS, "RDMA_SIW"))
        self.assertEqual(self.named_to_dkms(), alone)
        built = self.top / "dkms/rds-rust/0.1.0/7.3.4-amd64/x86_64/module"
        built.mkdir(parents=True)
        (built / "siw.ko.xz").touch()
        self.assertEqual(self.named_to_dkms(), both)
        self.kernel(options=SIW_OPTIONS)
        (built / "siw.ko.xz").unlink()
        self.assertEqual(self.named_to_dkms(), alone)
