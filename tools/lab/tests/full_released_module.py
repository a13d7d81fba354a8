# SPDX-License-Identifier: GPL-2.0
"""This checkout's rdsctl on the released module, which has no sock_diag and fewer snapshots."""

import json
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from full_released_peer import MODULE, released_module
from rdslab import programs
from rdslab.cache import LAB

COMMANDS = (
    "sockets -em --json src :4000",
    "sockets -K 4000",
    "forget 192.0.2.254",
    "stats --prometheus",
    "doctor -w 0.2 --json",
)
GUEST = f"""
import json, os, socket, subprocess
if os.environ["RDS_GUEST"] == "1":
    subprocess.run("rmmod rds_rust && insmod {MODULE}", shell=True, check=True)
    sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    sock.bind((os.environ["RDS_SELF"], 4000))
    sock.sendto(bytes(100), ("192.0.2.254", 4000))
    results = [subprocess.getstatusoutput("./rdsctl " + line) for line in {COMMANDS}]
    with open("results.json", "w") as file:
        json.dump(results, file)
"""


class ReleasedModule(unittest.TestCase):
    def test_rdsctl_shows_what_there_is_and_says_what_there_is_not(self) -> None:
        share = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(released_module(), share)
        shutil.copy(programs.build() / "rdsctl", share)
        (share / "guest.py").write_text(GUEST)
        command = [str(LAB / "run"), "--share", str(share), "--", "python3", "guest.py"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        statuses, texts = zip(*json.loads((share / "results.json").read_text()), strict=True)
        self.assertEqual(statuses, (0, 1, 1, 0, 1), texts)

        sockets, kill, forget, stats, doctor = texts
        warning, listing = sockets.splitlines()
        self.assertIn("this module has no sock_diag", warning)
        (socket,) = json.loads(listing)
        self.assertEqual((socket["unacknowledged"]["bytes"], socket["uid"]), (100, None))
        self.assertIn("cannot destroy a socket", kill)
        self.assertIn("this release of rds_rust cannot forget", forget)
        self.assertIn('rds_peer_queued_bytes{peer="192.0.2.254"} 100\n', stats)
        self.assertNotIn("oldest_unacknowledged", stats)
        codes = {finding["code"] for finding in json.loads(doctor)}
        self.assertLessEqual({"flapping-unknown", "host-unreachable"}, codes)
