# SPDX-License-Identifier: GPL-2.0
"""Against the C module itself, whose sockets are spread over eight lanes."""

from lib import abi, check, info, module, sysctl, traffic
from lib.background import Background
from lib.case import case
from lib.config import against_c, tcp
from lib.node import Link, Node

LANES = 8
# So many that every lane is all but sure to have one.
SOCKETS = 48


def await_lanes(host: str, count: int = LANES) -> None:
    check.wait_until(lambda: len(info.streams(host)) == count)


def stream_on_all(node: Node, links: list[Link], rounds: int, disturb: bool) -> None:
    sizes = traffic.mixed_sizes(rounds, 16 * abi.KIB)

    def send() -> None:
        for index, size in enumerate(sizes):
            for link in links:
                traffic.send_one(link, traffic.payload(index, size))

    sender = Background(send)
    for index, size in enumerate(sizes):
        for link in links:
            traffic.receive_one(link, traffic.payload(index, size), f"message {index}")
        if disturb and index % 2 == 0:
            # Either module drops every lane for this.
            sysctl.put("tcp/rds_tcp_rcvbuf", abi.MIB)
    sender.result()
    node.sync()


@case(against_c, tcp)
def that_carry_nothing_are_not_taken_for_strangers(node: Node) -> None:
    counters = info.Counters()
    link = traffic.establish(node, node.fresh_link())
    await_lanes(link.peer[0])
    node.sync()
    if node.rust:
        check.equal(counters["tcp_stream_expired"], 0, "streams that were out of time")


@case(against_c, tcp, debug=True, seconds=90)
def lose_nothing_when_either_end_resets(node: Node) -> None:
    links = [node.link(sndbuf=16 * abi.KIB) for _ in range(node.scaled(SOCKETS, 12))]
    traffic.establish(node, links[0])
    await_lanes(node.peer_host)
    for is_disturbing in (node.acts, not node.acts):
        counters = info.Counters()
        node.sync()
        stream_on_all(node, links, node.scaled(12, 4), is_disturbing)
        counters.wait_for("conn_reset")
    stream_on_all(node, links, 1, disturb=False)
    await_lanes(node.peer_host)
    caller = "local" if node.first else "remote"
    ports = [getattr(stream, caller)[1] for stream in info.streams(node.peer_host)]
    check.equal(sorted(port % LANES for port in ports), list(range(LANES)), "lanes of the ports")


@case(against_c, tcp, debug=True, seconds=90)
def that_a_peer_remembers_are_all_read_after_a_reload(node: Node) -> None:
    """The peer spreads its sockets over eight before it has heard from the new module."""
    traffic.establish(node, node.link())
    await_lanes(node.peer_host)
    node.sync()
    if node.acts:
        node.close_sockets()
        module.unload()
        module.load()
        sock = node.bind(port=4000)
        node.tell()
        check.equal(sorted(sock.recv(1)[0] for _ in range(SOCKETS)), list(range(SOCKETS)))
        traffic.ping(sock, node.peer_host)
    else:
        node.hear()
        for number in range(SOCKETS):
            node.bind().sendto(bytes([number]), (node.peer_host, 4000))
