# SPDX-License-Identifier: GPL-2.0
"""rdsctl bench on rds_rust, in one guest on the instruction clock.

The other commands and the samples are among the selftests.
"""

import json
import shutil
import unittest

from rdslab import cache, programs, runner
from rdslab.job import Job

SHORT = "--json --warmup 0.002 --time 0.01"
LOADS = (
    "stream --size 1K --buffer 64K --tos 3",
    "requests --tasks 2 --depth 4",
    "rdma read --size 8K --depth 2",
    "rdma write --size 5000 --invalidate",
    "spread --connections 3",
    "spread --sockets 20",
    "mixed --size 8K --buffer 64K --interval 0.001",
)
SERVERS = ("rdsctl bench serve $RDS_PEER", "rdsctl bench serve ::1")
CLIENTS = {
    "ipv6": f"rdsctl bench requests {SHORT} ::1",
    "no server": f"rdsctl bench stream {SHORT} --port 1 $RDS_PEER",
    "too deep": "rdsctl bench requests --size 1M --depth 5 $RDS_PEER",
    **{load: f"rdsctl bench {load} {SHORT} --counters $RDS_PEER" for load in LOADS},
}


class Programs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        share = cls.share = cls.enterClassContext(cache.scratch())
        shutil.copytree(programs.build(), share / "bin")
        script = [
            "cp -r bin /tmp; PATH=/tmp/bin:$PATH",
            *(f"{server} &" for server in SERVERS),
            *(f"{line} >'{name}' 2>&1; echo $? >'{name}.status'" for name, line in CLIENTS.items()),
        ]
        problems = runner.run(Job(("sh", "-c", "\n".join(script)), share, timeout=120, solo=True))
        assert not problems, problems

    def output(self, name, status=0):
        text = (self.share / name).read_text()
        self.assertEqual(int((self.share / f"{name}.status").read_text()), status, text)
        return text

    def test_every_load_counts_what_the_kernel_delivered(self):
        for load in LOADS:
            with self.subTest(load):
                sample = json.loads(self.output(load))
                self.assertGreaterEqual(
                    sample["counters"]["recv_delivered"], sample["messages"] / 2
                )
                self.assertEqual("send_rdma" in sample["counters"], load.startswith("rdma"))
                self.assertEqual("round_trips" in sample, load.startswith("mixed"))

    def test_ipv6_addresses_work(self):
        self.assertGreater(json.loads(self.output("ipv6"))["messages"], 0)

    def test_failures_name_their_cause(self):
        self.assertIn('no "rdsctl bench serve" on', self.output("no server", status=1))
        self.assertIn("do not fit in --buffer", self.output("too deep", status=1))
