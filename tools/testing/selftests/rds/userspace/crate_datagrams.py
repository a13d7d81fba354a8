# SPDX-License-Identifier: GPL-2.0
"""What the rds crate does over TCP too, by tools/rds/guest_checks."""

import select

from lib import abi, lab, module
from lib.case import case
from lib.config import in_lab, rxe, tcp
from lib.node import Node
from userspace.crate import run_checks
from userspace.programs import native_rxe
from userspace.samples import PORT, each_module_and_fabric, expect_line, started


def against_echo(node: Node, transport: str) -> None:
    """Guest 1 sends batches and zero-copy datagrams, and guest 2 sends them back."""
    if node.first:
        node.hear()
        run_checks(node, f"datagrams {node.config.modules[0]} {transport} {node.peer_host} {PORT}")
        node.tell()
        return
    with started(f"rust_tokio_echo {PORT} {node.host}") as server:
        expect_line(server, "listening on")
        node.tell()
        node.hear()


@case(each_module_and_fabric)
def calls_are_those_of_udp(node: Node) -> None:
    if node.first:
        run_checks(node, "like-udp")


@case(each_module_and_fabric)
def batches_and_zero_copy(node: Node) -> None:
    against_echo(node, "tcp" if lab.over_tcp() else "rdma")


@case(native_rxe, tcp, local=True)
def missing_transport_is_refused(node: Node) -> None:
    run_checks(node, "lacks rdma")


@case(native_rxe, rxe, in_lab)
def either_transport_on_one_address(node: Node) -> None:
    lab.write(module.TCP_PARAMETER, 1)
    against_echo(node, "rdma")
    if node.first:
        node.hear()
        run_checks(node, f"datagrams rust tcp {node.peer_host} {PORT}")
        node.tell()
        return
    sock = node.unbound()
    sock.setsockopt(abi.SOL_RDS, abi.SO_RDS_TRANSPORT, abi.TRANS_TCP)
    sock.bind((node.host, PORT))
    node.tell()
    while not node.peer_has_spoken():
        if select.select([sock], [], [], 0.1)[0]:
            sock.sendto(*sock.recvfrom(abi.MIB))
    node.hear()
