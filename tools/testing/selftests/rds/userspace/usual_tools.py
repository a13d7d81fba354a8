# SPDX-License-Identifier: GPL-2.0
"""What /proc/net, lsof and Oracle's rds-info see."""

import os
import socket
import time
from errno import EOPNOTSUPP
from typing import NamedTuple

from conformance.namespaces import namespaces
from faults import connections
from lib import abi, addresses, check, congestion, diag, info, lab, module, traffic
from lib.case import case
from lib.child import Child
from lib.config import any_fabric, native
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node

HEADING = "sl local_address remote_address st tx_queue rx_queue uid inode tos transport congested"
USER_RESET = 1


def table() -> dict[int, list[str]]:
    """The columns of /proc/net/rds but the first, by inode."""
    heading, *rows = (line.split() for line in lab.read("/proc/net/rds").splitlines())
    check.equal(heading, HEADING.split(), "the heading")
    found = {int(row[6]): row[1:] for row in rows}
    check.equal(len(found), len(rows), "sockets that are listed once")
    return found


def as_udp6_has_it(host: str, port: int) -> str:
    """Asks the kernel, by a UDP socket with that address."""
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as udp:
        udp.bind((host if ":" in host else f"::ffff:{host}", port))
        rows = (line.split() for line in lab.read("/proc/net/udp6").splitlines()[1:])
        return next(row[1] for row in rows if int(row[9]) == diag.inode_of(udp))


@case(native, any_fabric, local=True, debug=True)
def proc_net_rds_is_like_udp6(node: Node) -> None:
    reader, sender = node.bind(port=4000, rcvbuf=congestion.LIMIT), node.bind(port=4001)
    v6 = node.bind("::1", 4002)
    with lab.unprivileged():
        unbound = node.unbound()
    sender.connect(reader.getsockname())
    congestion.fill(Link(sender, reader.getsockname()))
    check.wait_until(lambda: not diag.of(sender).unacknowledged[0])
    sender.sendto(bytes(0x123), (ABSENT, 4000))
    none, transport = f"{0:032}:0000", "tcp" if lab.over_tcp() else "rdma"
    first, second = (as_udp6_has_it(node.host, port) for port in (4000, 4001))
    with lab.unprivileged():
        rows = table()
    for sock, expected in (
        (reader, f"{first} {none} 07 00000000:00004001 0 INODE 0 {transport} 1"),
        (sender, f"{second} {first} 01 00000123:00000000 0 INODE 0 {transport} 0"),
        (v6, f"{as_udp6_has_it('::1', 4002)} {none} 07 00000000:00000000 0 INODE 0 loopback 0"),
        (unbound, f"{none} {none} 07 00000000:00000000 {lab.NOBODY} INODE 0 - 0"),
    ):
        inode = diag.inode_of(sock)
        check.equal(rows[inode], expected.replace("INODE", str(inode)).split())


def sockets_in_use() -> int:
    rows = (line.split() for line in lab.read("/proc/net/protocols").splitlines())
    return next(int(row[2]) for row in rows if row[0] == "RDS")


@case(native, any_fabric, local=True, debug=True)
def proc_files_follow_their_namespace(node: Node) -> None:
    """The table is many pages long, and is also read in small pieces and from the middle."""
    before = sockets_in_use()
    with namespaces(node, 1) as (space,), space:
        made = [node.unbound() for _ in range(200)]
        # accept() makes a socket of the family before it is refused.
        with check.fails(EOPNOTSUPP):
            made[0].accept()
        check.equal((sockets_in_use(), set(table())), (200, set(map(diag.inode_of, made))))
        with open("/proc/net/rds", "rb", buffering=0) as file:
            whole = file.readall()
            file.seek(0)
            check.same_bytes(b"".join(iter(lambda: file.read(77), b"")), whole, "in pieces")
            check.same_bytes(os.pread(file.fileno(), 300, 9000), whole[9000:9300], "the middle")
        node.close_sockets()
        check.equal((sockets_in_use(), table()), (0, {}), "what is left")
    check.equal(sockets_in_use(), before, "sockets outside")


@case(native, any_fabric, local=True)
def lsof_names_the_protocol(node: Node) -> None:
    sock = node.bind()
    words = lab.output(f"lsof -w -n -P -a -p {os.getpid()} -d {sock.fileno()} -Ftin").splitlines()
    expected = ["tsock", f"i{diag.inode_of(sock)}", "nprotocol: RDS"]
    check.equal(words[-3:], expected, "type, inode and name")


def oracle_sockets(option: int) -> dict[int, tuple[int, int]]:
    """The process and the congestion of each, by inode."""
    rows = info.records(option, "=20xQii" if option == abi.INFO_SOCKETS else "=44xQii")
    return {inode: (pid, congested) for inode, pid, congested in rows}


@case(native, any_fabric, local=True, debug=True)
def rds_info_gets_process_and_congestion(node: Node) -> None:
    reader, sender = node.bind(rcvbuf=congestion.LIMIT), node.bind()
    congestion.fill(Link(sender, reader.getsockname()))
    v6 = node.bind("::1")
    for option in (abi.INFO_SOCKETS, abi.INFO6_SOCKETS):
        rows = oracle_sockets(option)
        check.equal(rows[diag.inode_of(reader)], (os.getpid(), 1), "a congested socket")
        check.equal(rows[diag.inode_of(sender)], (os.getpid(), -1), "a clear one")
        check.equal(diag.inode_of(v6) in rows, option == abi.INFO6_SOCKETS, "IPv6 is listed")

    # The number of a process that has gone may be another's.
    ours, theirs = socket.socketpair()

    def make_and_pass() -> None:
        socket.send_fds(theirs, [b"!"], [node.bind(LOOPBACK).fileno()])

    child = Child(node.unbound(), make_and_pass)
    (passed,) = socket.recv_fds(ours, 1, 1)[1]
    pid, _ = oracle_sockets(abi.INFO_SOCKETS)[os.fstat(passed).st_ino]
    check.equal(lab.read(f"/proc/{pid}/stat").split()[3], str(os.getpid()), "the maker's parent")
    child.kill()
    check.equal(oracle_sockets(abi.INFO_SOCKETS)[os.fstat(passed).st_ino], (0, -1))


class OraclePath(NamedTuple):
    transport: bytes
    tos: int
    paths: int
    attempted: int
    connected: int
    dropped: int
    reason: int
    attempts: int
    number: int
    flags: int


def oracle_paths(option: int, local: str, peer: str) -> list[OraclePath]:
    rows = info.records(option, "=16s16s16sBB3q3IB")
    return [
        OraclePath(*row[2:]) for row in rows if tuple(map(info.unmapped, row[:2])) == (local, peer)
    ]


@case(native, any_fabric)
def rds_info_gets_its_path_view(node: Node) -> None:
    began = int(time.time())
    link, v6 = traffic.establish(node, node.fresh_link()), node.link(addresses.ipv6())
    traffic.establish(node, v6)
    (path,) = oracle_paths(abi.INFO_CONN_PATHS, *link.hosts)
    check.equal(path.transport.rstrip(b"\0").decode(), info.transport_name())
    check.equal((path.paths, path.number, path.dropped, path.reason), (1, 0, 0, 0))
    check.equal((bool(path.attempts), bool(path.attempted)), (node.first,) * 2, "it has called")
    check.that(began <= path.connected <= time.time(), f"{path} came up during the case")
    check.that(path.flags & abi.CONNECTION_UP, "it is up")
    for option, listed in ((abi.INFO_CONN_PATHS, False), (abi.INFO6_CONN_PATHS, True)):
        check.equal(bool(oracle_paths(option, *v6.hosts)), listed, f"IPv6 is in {option}")
    node.sync()
    if node.first:
        module.reset(*link.hosts)
    check.wait_until(lambda: oracle_paths(abi.INFO_CONN_PATHS, *link.hosts)[0].reason == USER_RESET)
    connections.wait_for_phase(link.path, "Up")
    (path,) = oracle_paths(abi.INFO6_CONN_PATHS, *link.hosts)
    check.that(began <= path.dropped <= path.connected, f"{path} was down for a time")
