# SPDX-License-Identifier: GPL-2.0
"""rdsctl conns, sockets and stats."""

import os
import re
import subprocess
from typing import Any

from lib import addresses, check, congestion, device, info, lab, sockets, traffic
from lib.case import case
from lib.lab import ABSENT, LOOPBACK
from lib.netns import Namespace
from lib.node import Node
from userspace import programs
from userspace.programs import each_module, expect_in, native_rxe, query, rdsctl

HOSTILE_NAME = "a\x1b[2J\nb"


def connection(local: str, peer: str, flags: str = "") -> Any:
    (found,) = (each for each in query(f"conns {flags} {peer}") if each["local"] == local)
    return found


def expect_fields(record: dict[str, Any], **expected: object) -> None:
    check.equal({name: record[name] for name in expected}, expected, "fields")


def expect_table(text: str, headings: str, row: list[object]) -> None:
    """The row is there, and each of its cells starts or ends where its heading does."""
    head, *lines = text.splitlines()
    check.equal(head.split(), headings.split(), "headings")
    found = [line for line in lines if line.split() == [str(cell) for cell in row]]
    check.that(found, f"there is a row {row} in:\n{text}")
    for above, cell in zip(re.finditer(r"\S+", head), re.finditer(r"\S+", found[0]), strict=True):
        check.that(above.start() == cell.start() or above.end() == cell.end(), f"aligned:\n{text}")


@case(each_module)
def connections_of_both_families(node: Node) -> None:
    for fresh in (addresses.fresh, addresses.fresh6):
        link = node.link(fresh())
        sockets.set_tos(link.sock, 8)
        local, peer = traffic.establish(node, link).hosts
        if not node.first:
            continue
        (kernel,) = info.connections_between(local, peer)
        found = connection(local, peer, "-i")
        expect_fields(found, state="up", tos=8, transport="rdma", queued=0)
        expect_fields(found, next_sent=kernel.next_tx, next_received=kernel.next_rx)
        check.that(found["rdma"]["send_slots"] > 0, "the send ring has a size")
        check.equal("details" in found, node.rust, "whether there are details")
        other_family = "-4" if ":" in peer else "-6"
        peers = [each["peer"] for each in query(f"conns {other_family}")]
        check.that(peer not in peers, f"{other_family} leaves {peer} out")


@case(each_module)
def queued_messages_and_names(node: Node) -> None:
    if not node.first:
        return
    sock = node.bind(addresses.fresh())
    local, port = sock.getsockname()
    for _ in range(3):
        sock.sendto(bytes(100), (ABSENT, 4000))
    expect_fields(connection(local, ABSENT), queued=3, unacknowledged=0)
    expect_fields(query(f"sockets {port}")[0], unacknowledged={"messages": 3, "bytes": 300})

    traffic.ping(node.bind(LOOPBACK), LOOPBACK)
    (own,) = info.connections_between(LOOPBACK, LOOPBACK)
    found = connection(LOOPBACK, "localhost", "-4")
    row = ["up", "localhost", "localhost", 0, "loopback", 0, found["unacknowledged"]]
    headings = "State Local Peer TOS Transport Queued Unacked Next-TX Next-RX"
    expect_table(rdsctl("conns -r"), headings, [*row, own.next_tx, own.next_rx])
    check.that("State" not in rdsctl("conns -H"), "-H leaves the headings out")
    programs.expect_error("conns -6 192.0.2.2", 1, "has no IPv6 address")


@case(native_rxe)
def inside_of_a_connection(node: Node) -> None:
    local, peer = traffic.establish(node, node.fresh_link()).hosts
    if not node.first:
        return
    link = connection(local, peer, "-i")["details"]["link"]
    expect_fields(link, mode="native", device=device.name(), waiting="nothing")
    expect_in(lab.output("rdma resource show qp"), f" lqpn {link['queue_pair']} ")
    text = rdsctl(f"conns -i {peer}")
    expect_in(text, f"mode:native device:{device.name()} qp:{link['queue_pair']} head:")
    expect_in(text, "tail:", "unsignaled:", " credits:", "peer_credits:", "waiting:", "unacked:")

    unprivileged = programs.run(f"rdsctl conns -i {peer}", root=False)
    expect_in(unprivileged.stderr, "only root can read")
    expect_in(unprivileged.stdout, peer, "send_ring:")
    with Namespace():
        check.equal(query("conns -i"), [], "connections of another namespace")


@case(each_module)
def socket_with_its_process_and_congestion(node: Node) -> None:
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    if not node.first:
        node.tell(congestion.fill(link))
        return
    probes = node.hear()
    host, port = link.sock.getsockname()
    lab.write("/proc/self/comm", HOSTILE_NAME)
    holder = {"pid": os.getpid(), "fd": link.sock.fileno(), "name": HOSTILE_NAME + "\n"}
    (found,) = query(f"sockets {port}")
    expect_fields(found, local=f"{host}:{port}", congested=True, processes=[holder])
    row = [f"{host}:{port}", "*", congestion.LIMIT + 1, congestion.LIMIT]
    row += [found["unacknowledged"]["bytes"], found["send_limit"], "yes"]
    row += [rf"a\u{{1b}}[2J\nb\n({os.getpid()})"]
    headings = "Local Peer Recv-Q Rcvbuf Send-Q Sndbuf Congested Process"
    expect_table(rdsctl("sockets -np"), headings, row)
    expect_fields(query(f"sockets {port}", root=False)[0], congested=True, processes=[])

    congestion.drain(link, probes)
    node.unbound()
    check.equal([each["congested"] for each in query("sockets")], [False], "bound sockets")
    check.equal([each["local"] for each in query("sockets -a")], [None, found["local"]], "all")


@case(native_rxe, local=True)
def congestion_between_the_marks(node: Node) -> None:
    """A port stays congested down to half its limit, which the length of its queue cannot show."""
    sender, receiver = node.bind(), node.bind(rcvbuf=congestion.LIMIT)
    port = receiver.getsockname()[1]
    for size in (congestion.LIMIT // 4 + 1, congestion.LIMIT * 3 // 4):
        sender.sendto(bytes(size), receiver.getsockname())
    traffic.ping(sender, node.host)
    receiver.recv(1)
    seen = [query(f"sockets {port}", root=root)[0]["congested"] for root in (True, False)]
    check.equal(seen, [True, True], "congestion, as root and as nobody")


@case(each_module)
def counters_in_each_format(node: Node) -> None:
    traffic.establish(node, node.link())
    if not node.first:
        return
    kernel = info.counters()
    sent = kernel["send_queued"]
    check.equal(query("stats", root=False).keys(), kernel.keys(), "names")
    check.equal(query("stats send_queued"), {"send_queued": sent}, "one counter")
    expect_table(rdsctl("stats"), "Counter Value", ["send_queued", sent])
    programs.expect_error("stats nonsense", 1, 'no name contains "nonsense"')

    text = rdsctl("stats --prometheus")
    metric = r'# HELP (\w+) .+\n# TYPE \1 (counter|gauge)\n(\1(\{(\w+="[\w.:]+",?)+\})? [\d.]+\n)+'
    check.that(re.fullmatch(f"(?:{metric})+", text), f"this is the text format:\n{text}")
    module = "rds_rust" if node.rust else "rds"
    expect_in(text, f"\nrds_send_queued_total {sent}\n", "\nrds_sockets 1\n", f'"{module}"}} 1\n')
    check.that(re.search(r'rds_connections\{state="up"\} [1-9]', text), "a connection is up")


@case(native_rxe, local=True)
def closed_pipe_is_no_error_to_report(node: Node) -> None:
    reader, writer = os.pipe()
    os.close(reader)
    line = programs.command("rdsctl stats")
    done = subprocess.run(line, stdout=writer, stderr=subprocess.PIPE, check=False)
    check.equal((done.returncode, done.stderr), (141, b""), "status and message")
