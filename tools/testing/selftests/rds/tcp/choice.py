# SPDX-License-Identifier: GPL-2.0
"""Turning TCP on, on a node that has an RDMA device, and which address then uses which."""

import os
import socket
from contextlib import suppress
from errno import EADDRNOTAVAIL, ENOPROTOOPT, EROFS
from functools import partial

from conformance import differences
from lib import abi, addresses, check, device, info, lab, module, raw, sockets, traffic
from lib.case import case
from lib.config import in_lab, native, rxe, siw
from lib.node import Node
from tcp.neighbour import neighbour

OPTION = (abi.SOL_RDS, abi.SO_RDS_TRANSPORT)
_CLONE_NEWUSER_AND_NET = 0x50000000


def listeners() -> set[str]:
    rows = lab.output(f"ss -Hltn sport = {abi.TCP_PORT}").splitlines()
    return {row.split()[3].rpartition(":")[0].strip("[]") for row in rows}


def bind_over_tcp(node: Node, host: str) -> socket.socket:
    sock = node.unbound(sockets.family_of(host))
    sock.setsockopt(*OPTION, abi.TRANS_TCP)
    sock.bind((host, 0))
    return sock


@case(rxe, in_lab, local=True)
def is_off_until_an_administrator_asks(node: Node) -> None:
    with neighbour() as peer:
        check.equal(listeners(), set(), "listeners")
        with check.fails(EADDRNOTAVAIL, "an address without a device"):
            node.bind(peer.near)
        refusal = check.fails(differences.ANY_USER_TURNS_TCP_ON.here, "an ordinary user")
        with node.unbound() as sock, lab.unprivileged(), refusal:
            sock.setsockopt(*OPTION, abi.TRANS_TCP)
        if not node.rust:
            lab.run("rmmod rds_tcp")
            return
        check.equal(choice_of_a_container(), ENOPROTOOPT, "errno for root of a user namespace")
        check.equal(listeners(), set(), "listeners")
        node.unbound().setsockopt(*OPTION, abi.TRANS_TCP)
        check.equal(listeners(), {"0.0.0.0", "::"}, "listeners")
        with lab.unprivileged():
            check.equal(bind_over_tcp(node, node.host).getsockopt(*OPTION), abi.TRANS_TCP)
        chosen = [node.bind(host).getsockopt(*OPTION) for host in (node.host, peer.near)]
        check.equal(chosen, [abi.TRANS_IB, abi.TRANS_TCP], "what bind chooses")
        with check.fails(EROFS, "turning it off"):
            lab.write(module.TCP_PARAMETER, 0)


def choice_of_a_container() -> int:
    if (pid := os.fork()) == 0:
        try:
            raw.call("unshare", _CLONE_NEWUSER_AND_NET)
            sockets.unbound().setsockopt(*OPTION, abi.TRANS_TCP)
        except OSError as error:
            os._exit(error.errno or 1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@case(native, rxe, in_lab, debug=True)
def two_addresses_have_a_connection_over_each(node: Node) -> None:
    lab.run("modprobe rds_tcp")
    over_rdma = node.fresh_link()
    over_tcp = node.pair_up(bind_over_tcp(node, over_rdma.hosts[0]))
    for link in (over_rdma, over_tcp):
        traffic.both_ways(node, link, [0, 100, 70000])
    found = [(c.transport, c.up) for c in info.connections_between(*over_tcp.hosts)]
    check.equal(found, [("infiniband", True), ("tcp", True)], "connections")


@case(native, siw, in_lab)
def iwarp_keeps_its_own_ipv6_addresses(node: Node) -> None:
    """Both listen on TCP port 16385. The device is removed and added again beside TCP."""
    host = addresses.fresh6()
    lab.write(module.TCP_PARAMETER, 1)
    with neighbour() as peer:
        for is_present in (True, False, True):
            if not is_present:
                device.remove()
            elif not device.present():
                device.add()
            expected = abi.TRANS_IB if is_present else abi.TRANS_TCP
            check.wait_until(partial(binds_with, host, expected))
            traffic.establish(node, node.link(host))
            with peer.namespace:
                far = node.bind(peer.host6)
            near = node.bind(peer.near6)
            check.equal(near.getsockopt(*OPTION), abi.TRANS_TCP)
            traffic.ping(far, peer.near6)
            node.sync()
    with check.fails(ENOPROTOOPT, "TCP on an IPv6 address of iWARP"):
        bind_over_tcp(node, host)
    traffic.establish(node, node.pair_up(bind_over_tcp(node, node.host)))


def binds_with(host: str, transport: int) -> bool:
    with sockets.unbound(socket.AF_INET6) as sock, suppress(OSError):
        sock.bind((host, 0))
        return sock.getsockopt(*OPTION) == transport
    return False


@case(native, rxe, in_lab, local=True)
def listens_on_the_listed_addresses_and_again_after_a_kill(node: Node) -> None:
    other = addresses.fresh()
    module.unload()
    lab.run(f"modprobe rds_rust tcp=1 listen={node.host}")
    check.equal(listeners(), {node.host}, "listeners")
    with check.fails(ENOPROTOOPT, "an address that is not listed"):
        bind_over_tcp(node, other)
    counters = info.Counters()
    lab.run(f"ss --kill --listening --tcp sport = {abi.TCP_PORT}")
    counters.wait_for("tcp_listen_failed")
    check.wait_until(lambda: listeners() == {node.host})
