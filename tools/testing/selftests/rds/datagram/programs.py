# SPDX-License-Identifier: GPL-2.0
"""Programs from elsewhere, unmodified."""

import re
import subprocess
import tempfile
import time

from lib import check, device, info, lab, require, wire
from lib.case import case
from lib.config import in_lab, native, rxe, tcp
from lib.node import Node

QPERF_PORT = 19765
TCP_LISTEN = "0A"

# The devices that the kernel's test.py makes, by the network device beneath them.
TEST_DEVICES = {"rxe0": "veth_rdma0", "rxe1": "veth_rdma1"}
# Far more than connecting takes, and far fewer than its 1.6 MB between the two devices do.
TEST_PACKETS = 100


def qperf_listens() -> bool:
    rows = [line.split() for name in ("tcp", "tcp6") for line in tcp_table(name)]
    return any(row[1].endswith(f":{QPERF_PORT:04X}") and row[3] == TCP_LISTEN for row in rows)


def tcp_table(name: str) -> list[str]:
    return lab.read(f"/proc/net/{name}").splitlines()[1:]


@case()
def qperf(node: Node) -> None:
    require.program("qperf")
    counters = info.Counters()
    if node.first:
        node.hear()
        report = lab.output(f"qperf {node.peer_host} --time 1 --unify_units rds_lat rds_bw")
        for figure in ("latency", "bw"):
            check.that(
                re.search(rf"\b{figure} += +[1-9]", report), f"there is a {figure}: {report}"
            )
        node.tell()
    else:
        # The server names a TCP port before it listens there, and a quick client is refused.
        with wire.delayed(50), subprocess.Popen(["qperf"]) as server:
            check.wait_until(qperf_listens)
            node.tell()
            node.hear()
            server.terminate()
    counters.expect_risen("send_queued", "recv_delivered")


def kernel_script() -> list[str]:
    path = f"{lab.setting('KERNEL_SRC')}/tools/testing/selftests/net/rds/test.py"
    return ["python3", "-B", path]


def run_over_tcp(options: str) -> None:
    """It writes both sysctls after each burst, which resets the link."""
    counters = info.Counters()
    report = lab.output(" ".join([*kernel_script(), options]))
    check.that("ok 1 rds selftest tcp" in report.splitlines(), f"test.py passes:\n{report[-2000:]}")
    counters.expect_risen("tcp_connect_native", "conn_reset")


@case(native, tcp, local=True, seconds=240)
def kernel_selftest_over_tcp(_: Node) -> None:
    run_over_tcp("")


@case(native, tcp, local=True, seconds=900)
def kernel_selftest_over_bad_tcp(_: Node) -> None:
    run_over_tcp("--loss 5 --corruption 5 --duplicate 5")


def packets_received(name: str) -> int:
    try:
        if lab.read(f"{device.SYSFS}/{name}/parent") == TEST_DEVICES[name]:
            return device.rxe_counter("rcvd_pkts", name)
    except OSError:
        pass  # Not made yet, or already removed.
    return 0


@case(native, rxe, in_lab, local=True, seconds=240)
def kernel_selftest(node: Node) -> None:
    packets = dict.fromkeys(TEST_DEVICES, 0)
    with tempfile.TemporaryFile("w+") as log:
        test = subprocess.Popen([*kernel_script(), "-T", "rdma"], stdout=log, stderr=log)
        # It removes its devices as it ends, so their counters are sampled while it runs.
        while test.poll() is None:
            packets = {name: max(seen, packets_received(name)) for name, seen in packets.items()}
            time.sleep(0.25)
        log.seek(0)
        lines = log.read().splitlines()
    passed = test.returncode == 0 and "ok 1 rds selftest rdma" in lines
    check.that(passed, "test.py passes; it ended with:\n" + "\n".join(lines[-20:]))
    check.that(min(packets.values()) > TEST_PACKETS, f"both devices carried traffic: {packets}")
