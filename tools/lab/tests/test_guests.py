# SPDX-License-Identifier: GPL-2.0
"""tools/lab/run as a user sees it. The guests load the C module, so ours cannot affect this."""

import subprocess
import tempfile
import unittest
from pathlib import Path

from rdslab.cache import LAB

RUN = [str(LAB / "run"), "--modules", "c,c"]


class LabRun(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        # Out here, so that the progress of a first build is not captured.
        subprocess.run([LAB / "build", "--no-module"], stdout=subprocess.DEVNULL, check=True)

    def setUp(self):
        directory = self.enterContext(tempfile.TemporaryDirectory(prefix="a b,c'$d"))
        self.share = Path(directory).resolve()

    def run_script(self, script, *options, arguments=(), expect):
        command = [*RUN, "--share", self.share, "--timeout", "60", *options, "--"]
        command += ["sh", "-ec", script, "sh", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, expect, result.stdout + result.stderr)
        return result


class Guests(LabRun):
    def test_both_guests_run_the_command(self):
        words = ["two words", "$(false); `false`", "it's", "", "--", "a=b,c", "é"]
        script = """
            echo $RDS_SELF $RDS_PEER $RDS_PROVIDER $RDS_MODULE $RDS_KERNEL $(nproc)
            cat /sys/class/net/$RDS_NETDEV/mtu /sys/class/infiniband/$RDS_RDMA_DEV/ports/1/state
            test -d $RDS_KERNEL_SRC/tools/testing/selftests/net/rds
            touch /tmp/file /run/file
            printf '<%s>\n' "$@"
            pwd >/dev/stderr
            echo from $RDS_GUEST >written.$RDS_GUEST
            if [ $RDS_GUEST = 1 ]; then
                until [ -s written.2 ]; do sleep 0.1; done
                sleep 1
                ping -c 1 -w 10 -M do -s 8972 $RDS_PEER >/dev/null
            fi
            printf 'no newline'
        """
        result = self.run_script(script, "--cpus", "2", arguments=words, expect=0)
        lines = result.stdout.splitlines()
        self.assertTrue(all(line.startswith(("[1] ", "[2] ")) for line in lines), lines)
        for guest, peer in ((1, 2), (2, 1)):
            expected = [f"192.0.2.{guest} 192.0.2.{peer} rxe rds_rdma fast 2", "9000", "4: ACTIVE"]
            expected += [*(f"<{word}>" for word in words), str(self.share), "no newline"]
            self.assertEqual([line[4:] for line in lines if line[1] == str(guest)], expected)
            self.assertEqual((self.share / f"written.{guest}").read_text(), f"from {guest}\n")

    def test_solo_holds_both_addresses_and_loads_only_by_name(self):
        script = """
            ip route get $RDS_PEER | grep -q "local $RDS_PEER .* src $RDS_SELF"
            modprobe -r $RDS_MODULE
            perl -e 'socket(S, 21, 5, 0) and exit 1; exit !$!{EAFNOSUPPORT}'
            modprobe rds
            perl -e 'socket(S, 21, 5, 0) or exit 1'
            ls /sys/class/infiniband
        """
        result = self.run_script(script, "--solo", "--provider", "siw", expect=0)
        self.assertEqual(result.stdout, "[1] siw0\n")

    def test_one_failing_command_fails_the_run(self):
        result = self.run_script("[ $RDS_GUEST = 1 ] || exit 7", expect=1)
        self.assertIn("exited with 7 in guest 2", result.stderr)
        self.assertNotIn("guest 1", result.stderr)

    def test_a_kernel_warning_fails_the_run(self):
        script = "[ $RDS_GUEST = 1 ] || echo '<4>WARNING: net/rds/x.c:1 at f+0x1/0x2' >/dev/kmsg"
        result = self.run_script(script, expect=1)
        self.assertRegex(result.stderr, r"\[2\] kernel: .*WARNING: net/rds/x.c")
        self.assertNotIn("exited with", result.stderr)

    def test_bad_options_are_refused(self):
        for options in (
            ["--share", str(self.share / "missing"), "--", "true"],
            ["--modules", "c", "--", "true"],
            ["--timeout", "nan", "--", "true"],
            ["--cpus", "0", "--", "true"],
            ["--solo", "--cpus", "2", "--", "true"],
            ["--solo", "--second-kernel", "fast", "--", "true"],
            ["--solo", "--second-arch", "arm64", "--", "true"],
            ["--solo", "--arch", "arm64", "--", "true"],
            ["--linux", "../7.2", "--", "true"],
            ["--"],
        ):
            with self.subTest(options):
                result = subprocess.run([*RUN, *options], capture_output=True, check=False)
                self.assertEqual(result.returncode, 2)
                self.assertIn(b"run: error: ", result.stderr)
