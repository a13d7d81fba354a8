# SPDX-License-Identifier: GPL-2.0
"""The debug kernel's checkers and patches. A first run waits for that kernel to be built."""

import subprocess
import textwrap
import unittest

from rdslab.cache import CHECKOUT, LAB

RUN = [LAB / "run", "--kernel", "debug", "--modules", "c,c", "--timeout", "300"]


class DebugKernel(unittest.TestCase):
    def run_lab(self, *arguments, expect, cwd=None):
        command = [*RUN, *arguments]
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, expect, result.stdout + result.stderr)
        return result

    def test_a_checker_that_stops_in_silence_fails_the_run(self):
        # A module with another licence turns lockdep off without a warning, even if it is refused.
        script = """
            if [ $RDS_GUEST = 1 ]; then
                sed 's/license=Dual/license=None/' "$(modinfo -n siw)" >/tmp/siw.ko
                ! insmod /tmp/siw.ko
            else
                echo off >/sys/kernel/debug/kmemleak
            fi
        """
        result = self.run_lab("--", "sh", "-ec", script, expect=1)
        self.assertRegex(result.stderr, r"the kernel of guest 1 .*lab: lockdep is off")
        self.assertRegex(result.stderr, r"the kernel of guest 2 .*lab: kmemleak is off")

    def test_closing_a_busy_iwarp_listener_brings_no_report(self):
        command = ["python3", "-B", "-m", "faults.iwarp_closing_bugs"]
        selftests = CHECKOUT / "tools/testing/selftests/rds"
        options = ["--modules", "rust,rust", "--provider", "siw"]
        result = self.run_lab(*options, "--", *command, cwd=selftests, expect=0)
        self.assertIn("[1] closed 40 listeners", result.stdout)

    def test_the_c_module_binds_and_accepts_without_a_report(self):
        # Only guest 1 sends: a request for a connection that exists does not take the locks.
        ping = """
            import os, socket
            sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
            sock.bind((os.environ["RDS_SELF"], 4000))
            if os.environ["RDS_GUEST"] == "1":
                sock.sendto(b"", (os.environ["RDS_PEER"], 0))
                print(sock.recvfrom(1)[1])
        """
        result = self.run_lab("--", "python3", "-c", textwrap.dedent(ping), expect=0)
        self.assertIn("[1] ('192.0.2.2', 0)", result.stdout)
