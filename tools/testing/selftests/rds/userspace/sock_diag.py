# SPDX-License-Identifier: GPL-2.0
"""What NETLINK_SOCK_DIAG shows of sockets, and to whom."""

import os
import socket
from errno import EINVAL, EIO, ENOENT

from conformance.namespaces import namespaces
from isolation import cgroup
from lib import abi, addresses, check, congestion, diag, info, lab, module, raw, sockets, traffic
from lib.case import case
from lib.config import any_fabric, native
from lib.lab import ABSENT, LOOPBACK, NOBODY
from lib.node import Link, Node

RMEM_ALLOC, RCVBUF, SNDBUF, WMEM_QUEUED = 0, 1, 3, 5
CLONE_NEWUSER = 0x10000000


def wait_for_unread(sock: socket.socket, count: int) -> None:
    check.wait_until(lambda: diag.of(sock).unread[0] == count)


@case(native, any_fabric, local=True, debug=True)
def shows_every_field(node: Node) -> None:
    sock = node.bind(port=4000, sndbuf=30000, rcvbuf=50000)
    sockets.set_tos(sock, 8)
    sock.connect((ABSENT, 4001))
    for size in (100, 2000, 0):
        sock.send(bytes(size))
    sender = Link(node.bind(), sock.getsockname())
    for size in (10, 700):
        traffic.send_one(sender, bytes(size))
    wait_for_unread(sock, 2)
    with lab.unprivileged():
        (row,) = (row for row in diag.dump() if row.inode == diag.inode_of(sock))
    expected = diag.Row(
        flags=diag.BOUND | diag.CONNECTED,
        tos=0 if lab.over_tcp() else 8,
        transport=info.transport_number(),
        local=(node.host, 4000),
        peer=(ABSENT, 4001),
        interface=0,
        uid=0,
        inode=diag.inode_of(sock),
        cookie=diag.cookie_of(sock),
        unread=(2, 710),
        unacknowledged=(3, 2100),
        memory=row.memory,
        cgroup=row.cgroup,
    )
    check.equal(row._asdict().items() - expected._asdict().items(), set(), "fields that differ")
    check.equal((row.memory[RCVBUF], row.memory[SNDBUF]), (100000, 60000), "buffer sizes")
    check.equal(row.memory[WMEM_QUEUED], 2100 + 3 * 128, "memory of the send queue")
    check.that(row.memory[RMEM_ALLOC] >= 710 + 2 * 128, f"the unread take memory: {row.memory}")


@case(native, any_fabric, local=True)
def shows_each_kind_of_address(node: Node) -> None:
    unbound, chosen = node.unbound(), node.unbound()
    chosen.setsockopt(abi.SOL_RDS, abi.SO_RDS_TRANSPORT, info.transport_number())
    loopback, link_local = node.bind("::1"), node.bind(addresses.fresh_link_local())
    interface = socket.if_nametoindex(lab.setting("NETDEV"))
    for sock, expected in (
        (unbound, (0, None, diag.NO_TRANSPORT, 0)),
        (chosen, (0, None, info.transport_number(), 0)),
        (loopback, (diag.BOUND, loopback.getsockname()[:2], abi.TRANS_LOOP, 0)),
        (
            link_local,
            (diag.BOUND, link_local.getsockname()[:2], info.transport_number(), interface),
        ),
    ):
        row = diag.of(sock)
        check.equal((row.flags, row.local, row.transport, row.interface), expected)


@case(native, any_fabric, local=True)
def shows_congestion_as_it_is(node: Node) -> None:
    """Between the two marks, only the module knows."""
    reader = node.bind(rcvbuf=congestion.LIMIT)
    link, quarter = Link(node.bind(), reader.getsockname()), congestion.LIMIT // 4
    seen = []
    for count in range(1, 6):
        traffic.send_one(link, bytes(quarter))
        wait_for_unread(reader, count)
        seen.append(bool(diag.of(reader).flags & diag.CONGESTED))
    for _ in range(4):
        reader.recv(quarter)
        seen.append(bool(diag.of(reader).flags & diag.CONGESTED))
    check.equal(seen, [False] * 4 + [True] * 4 + [False], "congestion after each step")


@case(native, any_fabric, local=True)
def shows_user_and_cgroup(node: Node) -> None:
    with lab.unprivileged():
        theirs = node.unbound()
    with cgroup.limited(abi.MIB * 256) as group:
        with group.entered():
            inside = node.unbound()
        check.equal(diag.of(inside).cgroup, group.id(), "id of the cgroup")
        check.that(diag.of(theirs).cgroup != diag.of(inside).cgroup, "another has another id")
        inside.close()
    check.equal((diag.of(theirs).uid, diag.of(node.unbound()).uid), (NOBODY, 0), "users")
    # There no user has a number, so root shows as the overflow id.
    own = node.unbound()
    raw.call("unshare", CLONE_NEWUSER)
    check.equal(diag.of(own).uid, NOBODY, "root, as a new user namespace knows it")


@case(native, any_fabric, local=True, debug=True)
def request_names_one_socket(node: Node) -> None:
    one, other = node.unbound(), node.unbound()
    inode, cookie = diag.inode_of(one), diag.cookie_of(one)
    for names in ((inode, 0), (0, cookie), (inode, cookie)):
        check.equal(diag.get(*names).inode, inode, f"the socket named by {names}")
    with check.fails(ENOENT, "the inode of one and the cookie of another"):
        diag.get(inode, diag.cookie_of(other))
    one.close()
    for names in ((inode, 0), (0, cookie), (0, 2**64 - 1)):
        with check.fails(ENOENT, f"a closed socket, named by {names}"):
            diag.get(*names)
    sound = diag.request(diag.inode_of(other))
    with check.fails(EINVAL, "a request that names none"):
        diag.get()
    for bad in (
        sound[:2],
        sound[:20],
        sound[:1] + b"\1" + sound[2:],
        sound[:7] + b"\1" + sound[8:],
    ):
        for kind, flags in (
            (diag.BY_FAMILY, diag.ACK),
            (diag.BY_FAMILY, diag.DUMP),
            (diag.DESTROY, diag.ACK),
        ):
            with check.fails(EINVAL, f"the request {bad.hex()}"):
                diag.exchange(kind, flags, bad)
    check.equal(len(diag.exchange(diag.BY_FAMILY, diag.ACK, sound + bytes(8))), 1, "a longer one")


@case(native, any_fabric, local=True, debug=True)
def long_dump_misses_none_that_stay(node: Node) -> None:
    """It takes many reads, between which sockets come and go."""
    made = [node.unbound() for _ in range(600)]
    staying, leaving = made[::2], made[1::2]
    listed = []
    with diag.open_socket() as netlink:
        for row in diag.ask(netlink, diag.BY_FAMILY, diag.DUMP, diag.request()):
            listed.append(row.cookie)
            if leaving:
                leaving.pop(len(leaving) // 2).close()
    check.equal(len(set(listed)), len(listed), "sockets that are listed once")
    check.equal(set(map(diag.cookie_of, staying)) - set(listed), set(), "those that were missed")


@case(native, any_fabric, local=True, debug=True)
def each_namespace_sees_its_own(node: Node) -> None:
    outside = node.bind(LOOPBACK)
    with namespaces(node, 1) as (space,):
        with space:
            check.equal(diag.dump(), [], "the sockets of a new namespace")
            inside = node.bind(LOOPBACK)
            check.equal([row.inode for row in diag.dump()], [diag.inode_of(inside)])
            for act in (diag.of, diag.destroy):
                with check.fails(ENOENT, f"{act.__name__} for a socket outside"):
                    act(outside)
        check.that(diag.inode_of(inside) not in [row.inode for row in diag.dump()], "it is unseen")


@case(native, any_fabric, local=True, debug=True)
def unload_waits_for_a_dump_and_not_for_an_open_file(node: Node) -> None:
    module.require_reloadable()
    for _ in range(600):
        node.unbound()
    with diag.open_socket() as netlink, open("/proc/net/rds", "rb", buffering=0) as file:
        rows = diag.ask(netlink, diag.BY_FAMILY, diag.DUMP, diag.request())
        next(rows)
        file.read(200)
        node.close_sockets()
        check.that(not lab.succeeds("modprobe -r rds_rust"), "the dump holds the module")
        check.that(len(list(rows)) < 599, "it ends early, with the sockets")
        module.unload()
        with check.fails(EIO, "a read of the file that has gone"):
            file.read(200)
    check.that(not os.path.exists("/proc/net/rds"), "the file has gone")
