# SPDX-License-Identifier: GPL-2.0
"""tools/lab/run when a guest, its command or the runner does not come to an end."""

import subprocess
import time
from pathlib import Path

from test_guests import RUN, LabRun


def descendants(pid):
    found = [other for other in processes() if status(other).get("PPid") == str(pid)]
    return found + [grandchild for child in found for grandchild in descendants(child)]


def processes():
    return [int(path.name) for path in Path("/proc").iterdir() if path.name.isdigit()]


def status(pid):
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


class StoppedGuests(LabRun):
    def test_a_panic_stops_the_other_guest(self):
        script = "[ $RDS_GUEST = 2 ] || echo c >/proc/sysrq-trigger; sleep 1000"
        result = self.run_script(script, expect=1)
        self.assertIn("guest 1 died", result.stderr)
        self.assertIn("Kernel panic", result.stderr)
        self.assertNotIn("timed out", result.stderr)

    def test_a_timeout_shows_what_was_running(self):
        result = self.run_script("[ $RDS_GUEST = 1 ] || sleep 1000", "--timeout", "4", expect=1)
        self.assertIn("timed out after 4 s with guest 2", result.stderr)
        self.assertRegex(result.stderr, r"\[2\] kernel: .*Show Blocked State")
        self.assertRegex(result.stderr, r"\[2\] kernel: .*nanosleep +sleep 1000")

    def test_guests_die_with_a_killed_runner(self):
        command = [*RUN, "--share", self.share, "--timeout", "60", "--"]
        command += ["sh", "-c", "echo up; sleep 1000"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as runner:
            runner.stdout.readline()
            family = descendants(runner.pid)
            guests = [pid for pid in family if status(pid).get("Name", "").startswith("qemu")]
            runner.kill()
        self.assertEqual(len(guests), 2)
        deadline = time.monotonic() + 10
        while any(status(pid).get("State", "Z")[0] != "Z" for pid in family):
            self.assertLess(time.monotonic(), deadline, "a guest outlived the runner")
            time.sleep(0.1)
