# SPDX-License-Identifier: GPL-2.0
"""The parts of the lab that need no guest."""

import contextlib
import io
import struct
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep
from xml.etree import ElementTree

from rdslab import cache, kernel, kernel_log, stage, tally
from rdslab.bench import cell, chart, plan, profile, qperf, results, targets, threads
from rdslab.console import LabError
from rdslab.tally import Tally


class Cache(unittest.TestCase):
    def setUp(self):
        self.entry = cache.Entry(Path(self.enterContext(tempfile.TemporaryDirectory())) / "entry")
        self.builds = 0

    def build(self):
        self.builds += 1
        sleep(0.05)

    def test_an_interrupted_build_is_not_trusted(self):
        def interrupted():
            raise KeyboardInterrupt

        self.entry.ensure(self.build, "old")
        with self.assertRaises(KeyboardInterrupt):
            self.entry.ensure(interrupted, "new")
        self.entry.ensure(self.build, "old")
        self.assertEqual(self.builds, 2)

    def test_simultaneous_runs_build_once(self):
        with contextlib.redirect_stderr(io.StringIO()), ThreadPoolExecutor(4) as pool:
            list(pool.map(self.entry.ensure, [self.build] * 4))
        self.assertEqual(self.builds, 1)


class Kernels(unittest.TestCase):
    def test_a_dropped_option_is_noticed(self):
        wanted = ["CONFIG_RUST=y", "CONFIG_RDS=m", "CONFIG_NET=y"]
        config = "CONFIG_RUST_IS_AVAILABLE=y\nCONFIG_RDS=y\nCONFIG_NET=y\n"
        self.assertEqual(kernel.lost_options(wanted, config), ["CONFIG_RUST=y", "CONFIG_RDS=m"])

    def test_reports_are_recognised(self):
        for line in (
            "BUG: KASAN: slab-use-after-free in f+0x1/0x2",
            "BUG kmalloc-64 (Not tainted): Objects remaining",
            "kernel BUG at mm/slub.c:1!",
            "WARNING: possible circular locking dependency detected",
            "Oops: general protection fault, probably for non-canonical address",
            "INFO: task rmmod:80 blocked for more than 120 seconds.",
            "rcu: INFO: rcu_preempt self-detected stall on CPU",
            "rcu: INFO: rcu_preempt detected expedited stalls on CPUs/tasks: { 0-.... }",
            "kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
            "UBSAN: array-index-out-of-bounds in x.c:1:2",
            "rust_kernel: panicked at lib.rs:1:1:",
        ):
            self.assertTrue(kernel_log.is_report(f"[    1.000000] {line}"), line)

    def test_ordinary_lines_are_not_reports(self):
        for line in (
            "kmemleak: Kernel memory leak detector initialized",
            "CONFIG_DEBUG_LIST is on",
            "sysrq: Show Blocked State",
            "RDS/IB: connection <192.0.2.1,192.0.2.2,0> dropped, reconnecting",
        ):
            self.assertFalse(kernel_log.is_report(line), line)

    def test_the_first_report_is_the_verdict(self):
        log = kernel_log.KernelLog(show_all=False)
        log.add("[    1.000000] siw: device registered")
        self.assertIsNone(log.first_report)
        log.add("[    2.000000] WARNING: SOFTIRQ-safe -> SOFTIRQ-unsafe lock order detected")
        log.add("[    3.000000] lab: lockdep is off")
        self.assertEqual(
            log.first_report, "WARNING: SOFTIRQ-safe -> SOFTIRQ-unsafe lock order detected"
        )

    def test_a_share_never_hides_the_system(self):
        for path in ("/", "/usr", "/usr/src/x", "/tmp", "/run/user/0", "/var"):
            self.assertEqual(stage.share_mount_point(Path(path)), "/share")
        for path in ("/tmp/x", "/home/user/x", "/library"):
            self.assertEqual(stage.share_mount_point(Path(path)), path)


class Totals(unittest.TestCase):
    def test_cargo_binaries_add_up(self):
        line = "test result: ok. 3 passed; 0 failed; 1 ignored; 0 measured"
        self.assertEqual(tally.of_suite([line, line], 0), Tally(6, 0, 2))

    def test_the_closing_line_is_the_total(self):
        lines = ["rxe: 2 passed, 0 failed", "5 passed, 2 failed, 1 skipped"]
        self.assertEqual(tally.of_suite(lines, 1), Tally(5, 2, 1))

    def test_a_crashed_or_empty_suite_fails(self):
        self.assertEqual(tally.of_suite(["5 passed, 0 failed"], 1), Tally(5, 1))
        self.assertEqual(tally.of_suite([], 0), Tally(0, 1))


class Bench(unittest.TestCase):
    def summarise(self, *cells):
        return results.summarise([cell.Cell(plan.ROWS[row], *rest) for row, *rest in cells])

    def test_a_stream_counts_what_arrived(self):
        tool = plan.ROWS["wall-stream-64"].tool
        sent = "rds_bw:\n    send_msgs = 9000 \n"
        two_seconds = 2 * 10**9 * qperf.SPEEDUP
        arrived = f"{sent}    recv_msgs = 500 \n    recv_real_time = {two_seconds} ns\n"
        self.assertEqual(qperf.nanoseconds_per_message(tool, arrived), 4e6)
        with self.assertRaises(LabError):
            qperf.nanoseconds_per_message(tool, sent)

    def test_above_one_is_faster_for_rates_and_for_costs(self):
        summary = self.summarise(
            ("wall-stream-64", plan.C, [90, 100, 140]),
            ("wall-stream-64", plan.RUST, [300]),
            ("insn-stream-64", plan.C, [100]),
            ("insn-stream-64", plan.RUST, [50]),
        )
        self.assertEqual([result.versus_c for result in summary], [1, 3, 1, 2])
        self.assertEqual(summary[0].spread, 0.5)
        texts = [element.text for element in ElementTree.fromstring(chart.draw(summary))]
        self.assertLess(texts.index("3.00x"), texts.index("2.00x"))

    def test_only_measured_targets_are_judged(self):
        summary = self.summarise(
            ("wall-stream-64", plan.C, [100]),
            ("wall-stream-64", plan.RUST, [1400]),
            ("wall-stream-64", plan.SIW, [1400]),
            ("insn-stream-8k", plan.RUST, [1]),
            ("insn-one-socket", plan.RUST, [100]),
            ("insn-sockets", plan.RUST, [110]),
            ("insn-connections", plan.RUST, [130]),
            ("memory-idle", plan.RUST, [129]),
        )
        self.assertEqual(
            [(verdict.row, verdict.value, verdict.met) for verdict in targets.judge(summary)],
            [
                ("wall-stream-64", 14, False),
                ("wall-stream-64", 1, True),
                ("insn-sockets", 1.1, True),
                ("insn-connections", 1.3, False),
                ("memory-idle", 129, False),
            ],
        )

    def test_a_count_needs_both_ends(self):
        sender = {"recv_delivered": 0, "ib_ack_sent": 1, "ib_tx_posted": 50}
        receiver = {"recv_delivered": 100, "ib_ack_sent": 9}
        self.assertEqual(cell.per_datagram({"counters": [sender, receiver]}), {"ack_frames": 0.1})

    def test_threads_are_compared_with_one_and_with_c(self):
        rates = {("c", 1): 10, ("rust", 1): 50, ("c", 2): 15, ("rust", 2): 90}
        table = threads.table([threads.Scaling(*key, 1, rate, 0) for key, rate in rates.items()])
        self.assertEqual(table.splitlines()[-1].split()[4:6], ["1.80x", "6.00x"])


class Profile(unittest.TestCase):
    NAMES = ("memcpy", "handle_softirqs", "net_rx_action", "send\t[rds_rust]", "crc\t[rdma_rxe]")
    COPY, SOFTIRQ, NET, SEND, CRC = ADDRESSES = range(0x1000, 0x1500, 0x100)

    def split(self, *stacks):
        lines = (f"{at:016x} t {name}" for at, name in zip(self.ADDRESSES, self.NAMES, strict=True))
        words = [
            word for stack in stacks for word in (*stack, *[0] * profile.DEPTH)[: profile.DEPTH]
        ]
        records = struct.pack(f"{len(words)}Q", *words)
        return profile.split(records, profile.Symbols("\n".join(lines)), 120)

    def test_the_innermost_module_owns_an_instruction(self):
        shares = self.split(
            [self.SEND + 5],
            [self.COPY, self.SEND],
            [self.COPY, self.CRC, self.SEND],
            [self.NET, self.SOFTIRQ, self.SEND],
        )
        owners = [profile.RDS, profile.FOR_RDS, profile.PROVIDER, profile.KERNEL]
        names = ["send", "memcpy", "memcpy", "net_rx_action"]
        self.assertEqual(shares, dict.fromkeys(zip(owners, names, strict=True), 30))
        self.assertIn("90  Without the provider", profile.table(shares, 5, list))

    def test_the_start_and_the_finish_of_a_run_are_left_out(self):
        shares = self.split([self.CRC], [self.SEND], [self.SEND], [0x10], [self.CRC])
        self.assertEqual(shares, {(profile.RDS, "send"): 80, (profile.USER, ""): 40})
