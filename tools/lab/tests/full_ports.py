# SPDX-License-Identifier: GPL-2.0
"""--linux, --suite and --arch give what they name. A first run waits for their kernels."""

import subprocess
import unittest

from rdslab.cache import LAB

PAGES = "echo $(uname -m) $(getconf PAGESIZE)"


class Ports(unittest.TestCase):
    def lab(self, program, *arguments):
        command = [LAB / program, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def in_guests(self, script, *options):
        return sorted(self.lab("run", *options, "--", "sh", "-ec", script).splitlines())

    def test_an_older_series(self):
        lines = self.in_guests("uname -r | cut -d. -f1,2", "--linux", "7.2")
        self.assertEqual(lines, ["[1] 7.2", "[2] 7.2"])

    def test_unstable_has_a_newer_compiler_and_its_own_kernel(self):
        def compiler(*options):
            return [*map(int, self.lab("shell", *options, "rustc", "-V").split()[1].split("."))]

        self.assertGreater(compiler("--suite", "unstable"), compiler())
        for line in self.in_guests("uname -v", "--suite", "unstable"):
            self.assertRegex(line, r"Debian [\d.]+-\d+ ")

    def test_each_guest_has_its_own_architecture(self):
        lines = self.in_guests(PAGES, "--arch", "arm64-16k", "--second-arch", "amd64")
        self.assertEqual(lines, ["[1] aarch64 16384", "[2] x86_64 4096"])
        lines = self.in_guests(PAGES, "--arch", "arm64")
        self.assertEqual(lines, ["[1] aarch64 4096", "[2] aarch64 4096"])

    def test_the_module_builds_without_a_warning(self):
        # Not on unstable, whose Clippy can gain a lint on any day.
        for options in (("--linux", "7.2"), ("--arch", "arm64-16k")):
            with self.subTest(options):
                self.lab("build", "--clippy", *options)
