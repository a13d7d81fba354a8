# SPDX-License-Identifier: GPL-2.0
"""The net.rds and net.rds.ib sysctls."""

from errno import EINVAL

from lib import abi, check, info, module, queues, sockets, sysctl, traffic
from lib.case import case
from lib.node import Node

# A value other than the default, for every sysctl that the C module has.
VALUES = {
    "reconnect_min_delay_ms": 100,
    "reconnect_max_delay_ms": 2000,
    "max_unacked_packets": 4,
    "max_unacked_bytes": abi.MIB,
    "ping_enable": 0,
    "ib/max_send_wr": 128,
    "ib/max_recv_wr": 512,
    "ib/max_unsignaled_wr": 8,
    "ib/max_recv_allocation": 100000,
    "ib/flow_control": 1,
}


@case(local=True, debug=True)
def all_are_accepted(node: Node) -> None:
    for name, value in VALUES.items():
        before = sysctl.get(name)
        sysctl.put(name, value)
        with check.fails(EINVAL, name):
            sysctl.put(name, "words")
        check.equal(sysctl.get(name), value, name)
        sysctl.put(name, before)


@case(local=True)
def module_is_found_by_the_name_that_rds_stress_uses(node: Node) -> None:
    check.that(module.loaded("rds"), "/sys/module/rds is there")


@case(local=True)
def reconnect_delays_stay_in_order(node: Node) -> None:
    sysctl.put("reconnect_min_delay_ms", 100)
    with check.fails(EINVAL):
        sysctl.put("reconnect_max_delay_ms", 40)
    with check.fails(EINVAL):
        sysctl.put("reconnect_min_delay_ms", sysctl.get("reconnect_max_delay_ms") + 100)


@case()
def ping_can_be_switched_off(node: Node) -> None:
    sysctl.put("ping_enable", 0)
    link, pinger = node.link(), node.bind()
    pinger.sendto(b"", (node.peer_host, 0))
    for _ in range(3):
        traffic.establish(node, link)
    check.that(not sockets.has_message(pinger), "the ping goes unanswered")
    sysctl.put("ping_enable", 1)
    node.sync()
    traffic.ping(pinger, node.peer_host)


@case()
def max_unacked_packets_asks_for_acknowledgements(node: Node) -> None:
    """With the default of 8 and no reply, a lone message may stay unacknowledged for good."""
    sysctl.put("max_unacked_packets", 0)
    link = traffic.establish(node, node.fresh_link())
    traffic.one_way(node, link, [], node.first)
    if node.first:
        check.wait_until(lambda: not queues.of(link.sock, abi.INFO_RETRANS_MESSAGES))


@case()
def ring_sizes_reach_new_connections(node: Node) -> None:
    sysctl.put("ib/max_send_wr", 32)
    sysctl.put("ib/max_recv_wr", 48)
    link = traffic.establish(node, node.fresh_link())
    rows = info.records(abi.INFO_IB_CONNECTIONS, "4s4s32x2I20x")
    sizes = [row[2:] for row in rows if tuple(map(info.host_name, row[:2])) == link.hosts]
    check.equal(sizes, [(32, 48)], "send and receive ring")
