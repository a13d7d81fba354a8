# SPDX-License-Identifier: GPL-2.0
"""rdsctl on nodes that have no RDMA device."""

import subprocess

from lib import check, info, lab, module, traffic, wire
from lib.case import case
from lib.config import native, tcp
from lib.node import Node
from userspace.names import STREAMS_KEYS, expect_names, keys
from userspace.programs import command, expect_error, expect_in, query, rdsctl


def codes(arguments: str, status: int) -> list[str]:
    return [finding["code"] for finding in query(f"doctor {arguments}", status)]


@case(tcp)
def pings_lists_and_resets(node: Node) -> None:
    traffic.establish(node, node.link())
    if not node.first:
        return
    peer = node.peer_host
    expect_in(rdsctl(f"ping -c 1 --tcp {peer}"), "1 received")
    expect_error(f"ping -c 1 -Q 3 {peer}", 2, "TCP has no type of service")
    check.that({"tcp-transport", "peer-answers"} < set(codes(peer, 0)), "the doctor is content")
    (found,) = [c for c in query(f"conns --info {peer}") if c["local"] == node.host]
    check.equal((found["transport"], found["state"]), ("tcp", "up"))
    if node.rust:
        mode = "native" if native(node.config) else "classic"
        streams = found["details"]["streams"]
        expect_names(keys(streams), STREAMS_KEYS, "keys of streams")
        check.equal(streams["mode"], mode)
        expect_in(rdsctl(f"conns --info {peer}"), f"mode:{mode} lanes:")
        counters = info.Counters()
        expect_in(rdsctl(f"reset -I {node.host} {peer}"), f"reset {node.host} -> {peer}")
        counters.wait_for("conn_reset")


@case(native, tcp)
def benchmarks(node: Node) -> None:
    if node.first:
        sample = query(f"bench stream --tcp --warmup 0.1 --time 0.3 {node.peer_host}")
        check.that(sample["ns_per_message"] > 0, f"messages have arrived: {sample}")
        node.tell()
    else:
        with subprocess.Popen(command(f"rdsctl bench serve {node.host}")) as server:
            node.hear()
            server.terminate()


@case(native, tcp)
def doctor_names_what_is_missing(node: Node) -> None:
    traffic.establish(node, node.link())
    if node.first:
        with wire.cut():
            check.equal(codes(f"-W 0.4 {node.peer_host}", 1)[-1], "peer-silent")
        node.sync()
        node.hear()
        check.equal(codes(f"-W 1 {node.peer_host}", 1)[-1], "peer-not-listening")
        return
    node.sync()
    node.close_sockets()
    module.unload()
    # The lab's options for the module would turn TCP on.
    lab.run("modprobe --config /dev/null rds_rust")
    node.tell()
    check.equal(codes(f"--tcp -I {node.host}", 1)[-1], "tcp-off")
    expect_error(f"ping -c 1 --tcp {node.peer_host}", 2, "modprobe rds_tcp")
    check.equal(lab.read(module.TCP_PARAMETER), "N", "the parameter")
