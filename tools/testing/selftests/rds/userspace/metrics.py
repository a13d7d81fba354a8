# SPDX-License-Identifier: GPL-2.0
"""The gauges of rdsctl stats --prometheus."""

import time

from lib import addresses, check, congestion, lab, sockets, traffic
from lib.case import case
from lib.config import against_c, any_fabric, native, two_kernels
from lib.netns import Namespace
from lib.node import Node
from userspace.outages import reset_once
from userspace.programs import each_module, query, rdsctl

# No other suite sends to it.
DEAD = "192.0.2.251"


def scrape() -> dict[str, float]:
    lines = rdsctl("stats --prometheus", root=False).splitlines()
    samples = [line.split() for line in lines if not line.startswith("#")]
    check.equal(len(dict(samples)), len(samples), "series with names of their own")
    return {series: float(value) for series, value in samples}


def of_peer(host: str) -> dict[str, float]:
    suffix = f'{{peer="{host}"}}'
    own = {series: value for series, value in scrape().items() if series.endswith(suffix)}
    return {series[len("rds_peer_") : -len(suffix)]: value for series, value in own.items()}


@case(each_module)
def dead_peer_has_a_queue_that_ages(node: Node) -> None:
    if not node.first:
        return
    sock, before = node.bind(), time.monotonic()
    for size in (100, 20):
        sock.sendto(bytes(size), (DEAD, 4000))
    after = time.monotonic()
    expected = {"up": 0, "queued_messages": 2, "queued_bytes": 120}
    if not node.rust:
        check.equal(of_peer(DEAD), expected, "gauges")
        return
    check.wait_until(lambda: time.monotonic() > after + 0.5)
    found = of_peer(DEAD)
    age, elapsed = found.pop("oldest_unacknowledged_seconds"), time.monotonic() - before
    # The module's clock may be a coarse one.
    check.that(0.25 < age < elapsed + 0.25, f"{age} s is the age, after {elapsed} s")
    check.equal(found, {**expected, "congested_ports": 0}, "gauges")
    sockets.cancel(sock, (DEAD, 4000))
    check.equal(set(of_peer(DEAD).values()), {0}, "gauges after the cancel")


@case(native, any_fabric, two_kernels)
def congestion_and_drops(node: Node) -> None:
    link = traffic.establish(node, node.link(addresses.fresh(), rcvbuf=congestion.LIMIT))
    local, peer = link.hosts
    if not node.first:
        probes = node.hear()
        found = scrape()
        check.equal(found["rds_congested_ports"], 1, "congested ports")
        check.equal(found["rds_unread_bytes"], congestion.LIMIT + 1, "unread bytes")
        congestion.drain(link, probes)
        check.equal(scrape()["rds_congested_ports"], 0, "congested ports once it is read")
        return
    transport = "tcp" if lab.over_tcp() else "rdma"
    labels = f'local="{local}",peer="{peer}",tos="0",transport="{transport}"'
    drops = f"rds_connection_drops_total{{{labels}}}"
    before = scrape()[drops]
    reset_once(link)
    check.equal(scrape()[drops], before + 1, "drops")
    probes = congestion.fill(link)
    found = of_peer(peer)
    check.equal((found["up"], found["congested_ports"]), (1, 1), "up, and congested ports")
    node.tell(probes)


@case(native, any_fabric, local=True)
def counters_are_the_namespaces_own(node: Node) -> None:
    traffic.ping(node.bind(), node.host)
    check.that(query("stats send_queued")["send_queued"] > 0, "this namespace has sent")
    with Namespace():
        check.equal(query("stats send_queued"), {"send_queued": 0}, "the counter of a new one")


@case(against_c)
def nothing_ages_on_an_idle_link_to_c(node: Node) -> None:
    """A C peer acknowledges only when it is asked to. If it were not, an alert would fire."""
    link = traffic.establish(node, node.fresh_link())
    if not node.rust:
        traffic.receive_one(link, b"last")
        return
    traffic.send_one(link, b"last")
    check.wait_until(lambda: of_peer(link.peer[0])["oldest_unacknowledged_seconds"] == 0)
    check.equal(of_peer(link.peer[0])["queued_messages"], 0, "messages that are queued")
