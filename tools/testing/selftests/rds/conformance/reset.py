# SPDX-License-Identifier: GPL-2.0
"""Oracle's RDS_CONN_RESET."""

from conformance import differences
from faults.connections import Path
from faults.trace import Trace
from lib import abi, addresses, check, lab, module, sockets, traffic
from lib.case import case
from lib.config import native
from lib.node import Node


@case(local=True)
def needs_cap_net_admin(node: Node) -> None:
    request = abi.SOL_RDS, abi.RDS_CONN_RESET, module.reset_request(node.host, lab.ABSENT)
    with lab.unprivileged(), check.fails(differences.CONN_RESET_UNPRIVILEGED.here):
        node.unbound().setsockopt(*request)
    with check.fails(differences.CONN_RESET.here):
        node.unbound().setsockopt(*request)


@case(native)
def takes_one_connection_or_all_from_a_source(node: Node) -> None:
    host = addresses.fresh()
    links = [node.link(host), node.link(host), node.link()]
    sockets.set_tos(links[1].sock, 8)
    paths = [(*link.hosts, tos) for link, tos in zip(links, (0, 8, 0), strict=True)]

    def use_all() -> None:
        for link in links:
            traffic.establish(node, link)

    def expect_dropped(dropped: list[Path], destination: str, tos: int) -> None:
        with Trace("state") as trace:
            if node.acts:
                module.reset(host, destination, tos)
                check.wait_until(lambda: all(map(trace.events, dropped)))
            node.sync()
            use_all()
            if node.acts:
                anew = [p for p in paths for phase in trace.values("phase", p) if phase == "Up"]
                check.equal(anew, dropped, "connections made anew")

    use_all()
    expect_dropped(paths[1:2], links[0].peer[0], 8)
    expect_dropped(paths[:2], "0.0.0.0", 0)
