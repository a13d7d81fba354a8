# SPDX-License-Identifier: GPL-2.0
"""rdsctl doctor, with each thing that it diagnoses really wrong."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from faults import connections, rogue
from faults.failure_modes import PATIENCE_MS
from faults.rogue import Rogue
from lib import (
    abi,
    addresses,
    check,
    congestion,
    device,
    info,
    lab,
    module,
    stock_siw,
    sysctl,
    traffic,
)
from lib.case import case
from lib.config import in_lab, native, not_iwarp, siw
from lib.lab import ABSENT
from lib.netns import Namespace
from lib.node import Node
from userspace import programs
from userspace.listings import expect_fields
from userspace.programs import each_module, expect_in, native_rxe, query, rdsctl

# Where an answer must come, only a hang should make the doctor give up on it.
LONG_WAIT = "-W 30"
# Where none can, and the connection already shows why.
BRIEF = "-W 0.2 -w 0.2"
# For a queue that cannot move, and for one that must.
GLANCE = f"{LONG_WAIT} -w 0.2"
LONG_WATCH = "-w 30"
MODPROBE_RULES = "/run/modprobe.d/lab.conf"


def expect_failure(arguments: str, code: str, *words: str, root: bool = True) -> None:
    findings = query(f"doctor {arguments}", status=1, root=root)
    failures = [each for each in findings if each["verdict"] == "fail"]
    check.equal({each["code"] for each in failures}, {code}, f"failures of {findings}")
    expect_in(f"{failures[0]['message']} {failures[0]['advice']}", *words)


def expect_health(arguments: str, *codes: str, root: bool = True) -> None:
    found = [each["code"] for each in query(f"doctor {LONG_WAIT} {arguments}", root=root)]
    check.that(set(codes) <= set(found), f"{codes} are among {found}")


def keep_trying(node: Node, peer: str, cause: str) -> str:
    """Queue a message until an attempt has ended with `cause`. Returns the doctor's arguments."""
    local = addresses.fresh()
    node.bind(local).sendto(b"", (peer, 0))
    wait_for_ending(local, peer, cause)
    return f"{BRIEF} -I {local} {peer}"


def wait_for_ending(local: str, peer: str, cause: str) -> None:
    def has_ended() -> bool:
        (own,) = (each for each in query(f"conns -i {peer}") if each["local"] == local)
        return any(cause in drop["cause"] for drop in own["details"]["drops"])

    check.wait_until(has_ended)


@contextmanager
def autoloading() -> Iterator[None]:
    """As on most distributions, socket(AF_RDS) loads the C module."""
    rules = lab.read(MODPROBE_RULES)
    lab.write(MODPROBE_RULES, "alias net-pf-21 rds")
    try:
        yield
    finally:
        lab.write(MODPROBE_RULES, rules)


@case(each_module)
def healthy_peer_gets_only_a_ping(node: Node) -> None:
    link = traffic.establish(node, node.link())
    ipv6 = node.link(addresses.ipv6()).hosts
    counters = info.Counters()
    node.sync()
    if not node.first:
        node.hear()
        seen = [counters[name] for name in ("recv_ping", "recv_queued", "recv_drop_no_sock")]
        check.equal(seen, [3, 0, 0], "pings, messages for sockets, and messages for no socket")
        return
    ports = "not-congested" if node.rust else "congestion-unknown"
    own = "module-loaded" if node.rust else "c-module"
    expect_health("{} {}".format(*link.peer), own, "peer-answers", ports, "binding-unknown")
    expect_health("-I {} {}".format(*ipv6), "peer-answers")
    text = rdsctl(f"doctor {LONG_WAIT} {node.peer_host}", root=False)
    expect_in(text, f"ok    The RDMA device {device.name()} serves", "[congestion-unknown]")
    node.tell()
    port = link.sock.getsockname()[1]
    expect_health(f"{node.host} {port}", "port-bound")
    link.sock.close()
    expect_failure(f"{LONG_WAIT} {node.host} {port}", "port-not-bound", "Nothing is listening")


@case(native_rxe, in_lab, local=True)
def module_not_loaded_and_then_c_in_the_way(node: Node) -> None:
    module.unload()
    with autoloading():
        expect_failure(node.peer_host, "module-not-loaded", "modprobe rds_rust")
        expect_failure("", "module-not-loaded")
        for command in ("conns", "sockets", "stats", "top -b", "reset -a", f"ping {node.host}"):
            status = 2 if command.startswith("ping") else 1
            programs.expect_error(command, status, "no RDS module is loaded")
        check.that(not module.loaded("rds"), "rdsctl has not loaded rds.ko")
        socket.socket(abi.AF_RDS, socket.SOCK_SEQPACKET).close()
        check.that(module.loaded("rds"), "a socket does load it")
    expect_failure(node.peer_host, "c-module-in-the-way", '"rmmod rds"')
    lab.run("rmmod rds")
    module.load()
    expect_health("", "module-loaded", "device")


@case(native, siw, in_lab, local=True)
def c_module_on_iwarp(node: Node) -> None:
    module.unload()
    lab.run("modprobe rds_rdma")
    try:
        expect_failure(node.peer_host, "c-module-in-the-way", f"iWARP device {device.name()}")
    finally:
        # It has no connections, so this is safe.
        lab.run("modprobe -r rds_rdma")


@case(native, siw, in_lab)
def kernels_own_siw(node: Node) -> None:
    """It is reported beside whatever else is found, and hides none of that."""
    module.restart_both(node)
    expect_health("", "device")
    stock_siw.load()
    expect_failure("", "siw-not-fixed", device.name(), "make install", "rmmod siw", root=False)
    codes = [each["code"] for each in query("doctor 198.51.100.1", status=1)]
    check.equal(codes, ["module-loaded", "no-route", "siw-not-fixed"], "findings")


@case(native_rxe, in_lab, local=True)
def address_left_out_of_listen(node: Node) -> None:
    unlisted = addresses.fresh()
    module.unload()
    lab.run(f"modprobe {lab.setting('MODULE')} listen={node.host}")
    expect_health("", "device")
    expect_health(lab.LOOPBACK, "peer-answers")
    words = f"listen={node.host}"
    expect_failure(f"-I {unlisted}", "address-not-listed", unlisted, words, root=False)
    programs.expect_error(f"ping -I {unlisted} {node.host}", 2, words)
    module.unload()


@case(native, in_lab, local=True)
def no_device_on_the_address(node: Node) -> None:
    device.remove()
    netdev = lab.setting("NETDEV")
    expect_failure(node.peer_host, "no-rdma-device", node.host, f"netdev {netdev}")
    device.add()
    expect_health("", "device")
    expect_failure(f"-I 198.51.100.1 {node.peer_host}", "address-not-local")
    expect_failure("198.51.100.1", "no-route")
    with Namespace():
        expect_failure("", "no-address")


@case(native_rxe, in_lab, local=True)
def link_down(node: Node) -> None:
    name, address = f"spare{os.getpid()}", "198.51.100.1"
    lab.run(f"ip link add {name} type dummy")
    try:
        lab.run(f"ip address add {address}/24 dev {name}")
        lab.run(f"rdma link add {name} type rxe netdev {name}")
        expect_failure(f"-I {address}", "link-down", f"ip link set {name} up")
    finally:
        lab.run(f"ip link delete {name}")
        check.wait_until(lambda: not os.path.exists(f"{device.SYSFS}/{name}"))


@case(native)
def peer_not_listening(node: Node) -> None:
    rogue.take_over(node)
    if node.first:
        arguments = keep_trying(node, node.peer_host, "nothing listens")
        expect_failure(arguments, "peer-not-listening", "nothing listens", "modprobe rds_rust")
        expect_failure(arguments, "no-answer", "does not come up", "only root", root=False)


@case(native)
def peer_without_a_device(node: Node) -> None:
    """Its TCP stack refuses a request for iWARP. Nothing answers one for RoCE."""
    if not node.first:
        device.remove()
    node.sync()
    if node.first and not_iwarp(node.config):
        expect_failure(keep_trying(node, node.peer_host, "timed out"), "no-rdma-answer", "4791")
    elif node.first:
        expect_failure(keep_trying(node, node.peer_host, "nothing listens"), "peer-not-listening")


@case(native, local=True)
def host_absent(node: Node) -> None:
    arguments = keep_trying(node, ABSENT, "did not resolve")
    expect_failure(arguments, "host-unreachable", f"ping {ABSENT}")


@case(native_rxe)
def peer_that_ignores_pings(node: Node) -> None:
    link = traffic.establish(node, node.fresh_link())
    if not node.first:
        sysctl.put("ping_enable", 0)
    node.sync()
    if node.first:
        codes = [each["code"] for each in query("doctor -I {} {}".format(*link.hosts))]
        check.that("ping-unanswered" in codes, f"the peer is found to be reachable: {codes}")


@case(each_module)
def port_congested(node: Node) -> None:
    """Here guest 2 sends, so that rds_rust reads the congestion of a C peer too."""
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    if node.first:
        probes = node.hear()
        own = "{} {}".format(*link.sock.getsockname())
        expect_failure(f"{GLANCE} {own}", "port-congested", f"({os.getpid()})")
        congestion.drain(link, probes)
        node.tell()
        return
    host, port = link.peer
    probes = congestion.fill(link)
    expect_failure(f"{GLANCE} {host} {port}", "port-congested", f"Port {port} of {host}")
    expect_failure(f"{GLANCE} {host}", "port-congested", f"Port {port} ", "SO_RCVBUF")
    expect_health(f"{host} {port ^ 1}", "not-congested")
    line = programs.command(f"rdsctl doctor {LONG_WAIT} {LONG_WATCH} {host} {port}")
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as doctor:
        check.wait_until(lambda: "nanosleep" in lab.read(f"/proc/{doctor.pid}/wchan"))
        node.tell(probes)
        expect_in(doctor.communicate()[0], "[port-busy]")
    check.equal(doctor.returncode, 0, "the status for a port that clears while it is watched")
    node.hear()
    traffic.send_one(link, b"a blocking send waits until the port is clear")
    expect_health(f"{host} {port}", "not-congested")


@case(native)
def out_of_credits(node: Node) -> None:
    """The peer makes a link, and never grants again."""
    rogue.take_over(node)
    if not node.first:
        with Rogue.connected(node, 0) as peer:
            peer.greet(grant=4)
            node.hear()
        return
    sysctl.put("peer_timeout_ms", PATIENCE_MS)
    rogue.expect_connection(node, 0)
    connections.wait_for_phase((node.host, node.peer_host, 0), "Up")
    expect_failure(f"{BRIEF} {node.peer_host}", "peer-silent")

    counters = info.Counters()
    node.bind().sendto(bytes(abi.MIB), (node.peer_host, 4000))
    counters.wait_for("ib_tx_throttle")
    expect_failure(f"{BRIEF} {node.peer_host}", "out-of-credits", "rdsctl reset")
    (stuck,) = query("conns -i")
    link = stuck["details"]["link"]
    expect_fields(link, waiting="credit")
    check.that(link["credits"]["held"] <= 1 <= stuck["queued"], f"no credit is left: {stuck}")
    node.tell()
