# SPDX-License-Identifier: GPL-2.0
"""The samples, the rds crate and rdsctl on rds_rust.

They share one guest on the instruction clock, where a slow reader is slow on any host.
"""

import json
import shutil
import unittest

from rdslab import cache, programs, runner, toolchain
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
SERVERS = ("rds_receive $RDS_PEER 4000", "rds_request 4001 $RDS_PEER")
SERVERS += ("rds_rdma 4002 $RDS_PEER", "rds_congestion 4003 $RDS_PEER")
SERVERS += ("rdsctl bench serve $RDS_PEER", "rdsctl bench serve ::1")
# rds_rdma comes first, to meet a connection that is not up yet.
CLIENTS = {
    "rdma": "rds_rdma 4002 $RDS_SELF $RDS_PEER",
    "send": "rds_send $RDS_SELF $RDS_PEER 4000 one two",
    "request": "rds_request 4001 $RDS_SELF $RDS_PEER",
    "congestion": "rds_congestion 4003 $RDS_SELF $RDS_PEER",
    "example": "congestion $RDS_SELF $RDS_PEER",
    "ipv6": f"rdsctl bench requests {SHORT} ::1",
    "no server": f"rdsctl bench stream {SHORT} --port 1 $RDS_PEER",
    "too deep": "rdsctl bench requests --size 1M --depth 5 $RDS_PEER",
    **{load: f"rdsctl bench {load} {SHORT} --counters $RDS_PEER" for load in LOADS},
}
EXAMPLE = "build --quiet --locked --example congestion --manifest-path /src/tools/rds/Cargo.toml"


class Programs(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        share = cls.share = cls.enterClassContext(cache.scratch())
        shutil.copytree(programs.build(), share / "bin")
        assert toolchain.run(["cargo", *EXAMPLE.split()]) == 0
        shutil.copy(cache.checkout_output() / "cargo/debug/examples/congestion", share / "bin")
        script = [
            "cp -r bin /tmp; PATH=/tmp/bin:$PATH",
            *(f"{server} >>/tmp/servers 2>&1 &" for server in SERVERS),
            "until [ $(grep -c ^listening /tmp/servers) = 4 ]; do sleep 0.1; done",
            *(f"{line} >'{name}' 2>&1; echo $? >'{name}.status'" for name, line in CLIENTS.items()),
            "cp /tmp/servers .",
        ]
        problems = runner.run(Job(("sh", "-c", "\n".join(script)), share, timeout=120, solo=True))
        assert not problems, problems

    def output(self, name, status=0):
        text = (self.share / name).read_text()
        self.assertEqual(int((self.share / f"{name}.status").read_text()), status, text)
        return text

    def test_the_receiver_echoes(self):
        self.assertEqual(self.output("send"), "echoed: one\nechoed: two\n")

    def test_replies_match_their_requests(self):
        expected = [f"{number} squared is {number**2}" for number in range(1, 6)]
        self.assertEqual(self.output("request").splitlines(), expected)

    def test_an_rdma_write_arrives_and_is_reported(self):
        self.assertEqual(self.output("rdma"), "the page holds: written by RDMA\n")
        self.assertRegex((self.share / "servers").read_text(), r"write for port \d+ succeeded")

    def test_congestion_is_waited_out(self):
        *updates, last = self.output("congestion").splitlines()
        self.assertEqual(set(updates), {f"congestion cleared: mask {1 << 4003 % 64:#x}"})
        self.assertEqual(last, "the server got 100 of 100")

    def test_the_crate_reports_the_end_of_congestion(self):
        self.assertRegex(self.output("example"), r"^congested after [1-9]\d* datagrams\ncleared\n$")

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
