# SPDX-License-Identifier: GPL-2.0
"""rdsctl forget."""

from lib import addresses, check, sockets, traffic
from lib.case import case
from lib.config import any_fabric, native, two_kernels
from lib.lab import ABSENT
from lib.node import Node
from userspace.doctor import GLANCE, expect_health
from userspace.outages import SEND_BUFFER, failures, stall_on_a_dead_peer
from userspace.programs import each_module, expect_error, query, rdsctl


@case(each_module)
def takes_only_what_is_named_and_down(node: Node) -> None:
    traffic.establish(node, node.link())
    if not node.first:
        return
    if not node.rust:
        expect_error(f"forget {node.peer_host}", 1, "the C module cannot")
        return
    first, second = node.bind(addresses.fresh()), node.bind(addresses.fresh())
    hosts = [sock.getsockname()[0] for sock in (first, second)]
    for sock, size in ((first, 100), (first, 20), (second, 1)):
        sock.sendto(bytes(size), (ABSENT, 4000))
    expect_error(f"forget {ABSENT}", 1, "needs CAP_NET_ADMIN", root=False)
    expect_error(f"forget -I {hosts[0]} -Q 9 {ABSENT}", 1, "no such connection")
    expect_error(f"forget -I {node.host} -Q 0 {node.peer_host}", 1, "has a link, so it is kept")

    said = rdsctl(f"forget -I {hosts[0]} {ABSENT}")
    check.equal(said, f"forgot {hosts[0]} -> {ABSENT} tos 0: dropped 2 messages, 120 bytes\n")
    errors = [sockets.take_error(sock) for sock in (first, second)]
    check.equal(errors, ["EHOSTUNREACH", "success"], "pending errors")
    left = [each["local"] for each in query(f"conns {ABSENT}") if each["local"] in hosts]
    check.equal(left, hosts[1:], "connections that are left")
    check.equal(rdsctl(f"forget -q {ABSENT}"), "", "quiet output")
    check.equal(query(f"conns {ABSENT}"), [], "connections that are left")


@case(native, any_fabric, two_kernels)
def frees_a_send_buffer_as_the_doctor_says(node: Node) -> None:
    link = traffic.establish(node, node.link())
    if not node.first:
        traffic.receive_one(link, b"at last")
        return
    server = stall_on_a_dead_peer(link)
    advice = failures(f"{GLANCE} {node.peer_host}")["send-buffer-full"]
    command = advice.split('"')[-2].removeprefix("rdsctl ")
    dropped = f"{node.host} -> {ABSENT} tos 0: dropped 16 messages, {SEND_BUFFER} bytes\n"
    check.that(dropped in rdsctl(command), "the whole buffer is dropped")
    check.equal(server.result(), "EHOSTUNREACH", "what the blocked send returns")
    expect_health("", "queues-move")
