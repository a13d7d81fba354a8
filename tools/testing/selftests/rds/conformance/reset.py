# SPDX-License-Identifier: GPL-2.0
"""Oracle's RDS_CONN_RESET."""

from conformance import differences
from lib import abi, addresses, check, info, lab, module, sockets, traffic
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
    links = [node.link(host) for _ in range(2)]
    sockets.set_tos(links[1].sock, 8)

    def use_both() -> None:
        for link in links:
            traffic.establish(node, link)

    use_both()
    for destination, tos, dropped in ((links[0].peer[0], 8, 1), ("0.0.0.0", 0, 2)):
        counters = info.Counters()
        if node.acts:
            module.reset(host, destination, tos)
            counters.wait_for("conn_reset", dropped)
        node.sync()
        use_both()
        if node.acts:
            check.equal(counters["ib_connect_native"], dropped, "connections made anew")
