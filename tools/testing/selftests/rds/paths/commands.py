# SPDX-License-Identifier: GPL-2.0
"""What an operator sets and sees: rdsctl paths, the doctor and the tracepoint."""

from typing import Any

from faults.trace import Trace
from lib import check, device, lab, module, paths, traffic
from lib.case import case
from lib.config import native, rdma, rxe, two_links
from lib.node import Node
from paths.pair import Pair
from userspace.doctor import BRIEF, expect_failure, expect_health, wait_for_ending
from userspace.names import expect_match, expect_names, keys
from userspace.outages import expect_outage, follow_advice
from userspace.programs import expect_error, expect_in, query, rdsctl

_KEYS = """
    groups.address groups.alternates groups.tcp connections.local connections.peer connections.tos
    connections.transport connections.paths.local connections.paths.peer connections.paths.transport
    connections.paths.state connections.paths.age_ms connections.paths.hold_ms
    connections.paths.cause connections.switches.ms_ago connections.switches.cause
    connections.switches.from.local connections.switches.from.peer
    connections.switches.from.transport connections.switches.to.local connections.switches.to.peer
    connections.switches.to.transport
"""


def _states(pair: Pair) -> list[str]:
    (connection,) = query(f"paths {pair.own.peer}")["connections"]
    return [path["state"] for path in connection["paths"]]


def _findings(pair: Pair) -> dict[str, Any]:
    """It asks about the address that stays, since rxe can fail on the device of one that goes."""
    found = query(f"doctor -I {pair.other.host}")
    return {each["code"]: each for each in found if pair.own.peer in each["message"]}


@case(native, two_links, local=True)
def set_says_what_is_wrong(node: Node) -> None:
    host, other = node.host, lab.setting("SELF2")
    for arguments, words in (
        (f"set {host} {lab.ABSENT}", f"{lab.ABSENT} is not an address of this node"),
        (f"set {lab.ABSENT} --tcp", f"{lab.ABSENT} is not an address of this node"),
        (f"clear {lab.ABSENT}", f"{lab.ABSENT} is not an address of this node"),
        (f"set {host} {other} {other}", f"{other} is given twice"),
        (f"set {host} {lab.LOOPBACK}", "is loopback"),
        (f"set {host} a b c d", "at most 3 alternates"),
    ):
        expect_error(f"paths {arguments}", 1, words)
    expect_error(f"paths set {host}", 2, "ALTERNATE")
    expect_error(f"paths set {host} {other}", 1, "needs CAP_NET_ADMIN", root=False)
    check.that([host, other] not in paths.groups(), "nothing has been set")


@case(native, two_links, rdma)
def failover_is_listed_traced_and_diagnosed(node: Node) -> None:
    pair = Pair(node)
    own, other = pair.own, pair.other
    link = traffic.establish(node, pair.link())
    check.equal(_states(pair), ["active"], "states with nothing set")
    node.sync()
    rdsctl(f"paths set {own.host} {other.host}")
    pair.until_all_answer(2)
    check.equal(_states(pair), ["active", "standby"], "states")
    check.that("paths-up" in _findings(pair), "the doctor is content")
    node.sync()
    with Trace("path") as trace, pair.by(1, own.without_address()):
        traffic.establish(node, link)
        if node.first:
            check.equal(_states(pair), ["down", "active"], "states after the fault")
            listed, cause = query(f"paths {own.peer}"), "the address has gone"
            expect_names(keys(listed), _KEYS, "keys of paths")
            group = {"address": own.host, "alternates": [other.host], "tcp": False}
            check.equal(listed["groups"], [group], "groups")
            ways = f"{own.host}>{own.peer}/rdma +{other.host}>{other.peer}/rdma"
            expect_match(rdsctl("paths"), rf"\ds +{ways} +{cause}")
            dead = _findings(pair)["standby-dead"]
            expect_match(dead["message"], cause)
            arguments = f"-I {own.host} {own.peer}"
            expect_in(dead["advice"], f'Run "rdsctl doctor {arguments}".', '"rdsctl paths set"')
            expect_failure(arguments, "address-not-local")
            (switch,) = (e.fields for e in trace.events() if e.fields["change"] == "Switch")
            check.equal(switch["path"], f"<{other.host},{other.peer},rdma>", "path in the event")
            expect_match(switch["detail"], cause)
        node.sync()
    rdsctl(f"paths clear {own.host}")
    check.equal(query("paths")["groups"], [], "groups after clearing")


@case(native, two_links, rxe, seconds=90)
def doctor_finds_that_queue_pair_1_has_failed(node: Node) -> None:
    """It needs two links, since only those guests can set an interface down safely."""
    module.restart_both(node)
    pair = Pair(node)
    own, link = pair.own, traffic.establish(node, pair.link())
    way = f"-I {own.host} {own.peer}"
    node.sync()
    if node.first:
        lab.run(f"ip link set {own.netdev} down")
        check.wait_until(lambda: device.management_has_failed(own.device))
        lab.run(f"ip link set {own.netdev} up")
        check.wait_until(lambda: "ACTIVE" in lab.read(f"{device.SYSFS}/{own.device}/ports/1/state"))
    node.sync()
    if node.first:
        words = (f"Queue pair 1 of {own.device}", "The fault is on this node")
        expect_outage([way], "qp1-failed", *words)
        expect_failure("", "qp1-failed", root=False)
        expect_health(node.peer_host, "peer-answers")
    else:
        link.sock.sendto(b"", (own.peer, 0))
        wait_for_ending(own.host, own.peer, "timed out")
        expect_outage([way], "no-rdma-answer", f"doctor -I {own.peer}", "queue pair 1", flags=BRIEF)
    node.sync()
    if node.first:
        follow_advice("qp1-failed", own.host)
    else:
        check.equal(link.sock.recv(1), b"", "the answer to the ping that waited")
    node.sync()
    expect_health(way, "peer-answers")
    expect_health("", "queues-move")
