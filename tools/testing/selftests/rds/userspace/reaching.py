# SPDX-License-Identifier: GPL-2.0
"""rdsctl ping and reset."""

import re
import signal
import subprocess

from lib import addresses, check, info, lab, sockets, traffic
from lib.case import case
from lib.config import in_lab
from lib.lab import ABSENT
from lib.node import Node
from userspace import programs
from userspace.listings import connection, expect_fields
from userspace.programs import each_module, expect_error, expect_in, native_rxe, query, rdsctl


@case(each_module)
def ping_is_answered(node: Node) -> None:
    hosts = [node.link(fresh()).hosts for fresh in (addresses.fresh6, addresses.fresh_link_local)]
    counters = info.Counters()
    node.sync()
    if not node.first:
        node.hear()
        check.equal(counters["recv_ping"], 6, "pings that arrived")
        return
    text = rdsctl(f"ping -c 3 -i 0.01 {node.peer_host}", root=False)
    numbers = re.findall(rf"answer from {node.peer_host}: seq=(\d) time=[\d.]+ ms", text)
    check.equal(sorted(numbers), ["1", "2", "3"], "answers")
    expect_in(text, "3 pings transmitted, 3 received, 0% loss", "rtt min/avg/max/mdev = ")

    (local, peer), (near, far) = hosts
    summary = query(f"ping -6 -c 2 -i 0.01 -Q 5 -s 20K -I {local} {peer}")
    expect_fields(summary, local=local, peer=peer, transmitted=2, received=2)
    expect_fields(connection(local, peer), tos=5, state="up")
    expect_fields(query(f"ping -c 1 -I {near}%{lab.setting('NETDEV')} {far}"), received=1)
    expect_fields(query("ping -4 -c 1 localhost"), peer=lab.LOOPBACK, received=1)
    node.tell()


@case(native_rxe, in_lab, local=True)
def ping_has_the_statuses_of_ping(node: Node) -> None:
    text = rdsctl(f"ping -c 2 -i 0.01 -W 0.1 {ABSENT}", status=1)
    expect_in(text, f"no answer from {ABSENT}: seq=2", "2 pings transmitted, 0 received, 100% loss")
    # One answer is not the two that were asked for by the deadline.
    expect_fields(query(f"ping -c 2 -i 60 -w 0.5 {lab.LOOPBACK}", status=1), received=1)
    expect_error("ping nowhere.invalid", 2, 'cannot resolve "nowhere.invalid"')
    expect_error("ping 198.51.100.1", 2, "no route to 198.51.100.1")
    expect_error(f"ping -I 198.51.100.1 {node.host}", 2, "no RDMA device serves 198.51.100.1")
    expect_error(f"ping -c 0 {node.host}", 2, "--count")


@case(native_rxe, local=True)
def interrupted_ping_sums_up(node: Node) -> None:
    line = programs.command(f"rdsctl ping -i 60 {node.host}")
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as ping:
        check.that(any("answer from" in line for line in ping.stdout or ()), "there is an answer")
        ping.send_signal(signal.SIGINT)
        expect_in("".join(ping.stdout or ()), "1 pings transmitted, 1 received")
    check.equal(ping.returncode, 0, "status")


@case(each_module)
def reset_takes_only_what_is_named(node: Node) -> None:
    if node.config.modules[0] == "c":
        if node.first:
            expect_error(f"reset {node.peer_host}", 1, "the C module cannot reset")
        return
    for fresh in (addresses.fresh, addresses.fresh6):
        host = fresh()
        kept, dropped = node.link(host), node.link(host)
        sockets.set_tos(dropped.sock, 8)
        for link in (kept, dropped):
            local, peer = traffic.establish(node, link).hosts
        if node.first:
            counters = info.Counters()
            expect_error(f"reset {peer}", 1, "needs CAP_NET_ADMIN", root=False)
            expect_error(f"reset -Q 9 {peer}", 1, "no such connection")
            check.equal(rdsctl(f"reset -Q 8 {peer}"), f"reset {local} -> {peer} tos 8\n")
            counters.wait_for("conn_reset")
            details = [each["details"] for each in query(f"conns -i {peer}")]
            resets = [
                [d["cause"] for d in each["drops"]].count("reset on request") for each in details
            ]
            check.equal(resets, [0, 1], "resets of TOS 0 and 8")
            expect_in(rdsctl(f"conns -i {peer}"), " s ago: reset on request")
        traffic.establish(node, dropped)
        if node.first:
            check.equal(len(rdsctl(f"reset --all -I {local}").splitlines()), 2, "resets")
        traffic.establish(node, kept)
