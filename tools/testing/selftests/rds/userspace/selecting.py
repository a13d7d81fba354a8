# SPDX-License-Identifier: GPL-2.0
"""What rdsctl sockets has from ss: filters, -e, -m and -K."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from errno import ECONNABORTED

from lib import addresses, check, lab, sockets, traffic
from lib.background import Background
from lib.case import case
from lib.config import any_fabric, in_lab, native
from lib.lab import ABSENT, LOOPBACK
from lib.netns import Namespace
from lib.node import Node
from userspace import programs
from userspace.listings import expect_fields, expect_table
from userspace.names import SOCKET_KEYS, expect_names, keys
from userspace.programs import each_module, expect_error, expect_in, query, rdsctl

EXTRA_KEYS = """
    uid user tos transport cgroup_id cgroup destroyed memory.unread memory.unacknowledged
"""
HOSTILE_CGROUP = "a\x1b[2Jb"


def ports(arguments: str) -> list[int]:
    return sorted(int(each["local"].rpartition(":")[2]) for each in query(f"sockets {arguments}"))


@case(each_module)
def filters_choose_by_address_and_port(node: Node) -> None:
    if not node.first:
        return
    ipv6 = addresses.ipv6()
    node.bind(port=4000)
    node.bind(port=4001).connect((ABSENT, 22))
    node.bind(LOOPBACK, 4002)
    node.bind(ipv6, 4003)
    for arguments, expected in (
        ("4001", [4001]),
        (f"src {node.host}/24 and not dport = :22", [4000]),
        (f"dst {ABSENT}:22 or ( src [{ipv6}]:* sport ge 4003 )", [4001, 4003]),
        ("-4 sport > :4001", [4002]),
        ("src localhost", [4002]),
    ):
        check.equal(ports(arguments), expected, f"ports for {arguments}")
    expect_error("sockets sport = :70000", 2, 'bad filter: "70000" is not a port')


@contextmanager
def in_cgroup(name: str) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as root:
        lab.run(f"mount -t cgroup2 none {root}")
        os.mkdir(f"{root}/{name}")
        try:
            lab.write(f"{root}/{name}/cgroup.procs", os.getpid())
            yield
        finally:
            lab.write(f"{root}/cgroup.procs", os.getpid())
            os.rmdir(f"{root}/{name}")
            lab.run(f"umount {root}")


@case(native, any_fabric, in_lab, local=True)
def details_are_exact_without_root(node: Node) -> None:
    with in_cgroup(HOSTILE_CGROUP):
        with lab.unprivileged():
            sock = node.unbound()
        sock.bind((node.host, 4000))
        tos = 0 if lab.over_tcp() else 8
        sockets.set_tos(sock, tos)
        sock.sendto(bytes(100), (ABSENT, 4000))
        sender = node.bind()
        for _ in range(2):
            sender.sendto(bytes(1000), sock.getsockname())
        traffic.ping(sender, node.host)

        expect_names(keys(query("sockets -em 4000")), SOCKET_KEYS + EXTRA_KEYS, "keys")
        (found,) = query("sockets -em 4000", root=False)
        inode, transport = os.fstat(sock.fileno()).st_ino, "tcp" if lab.over_tcp() else "rdma"
        expect_fields(found, uid=lab.NOBODY, tos=tos, transport=transport, inode=inode)
        expect_fields(found, cgroup=f"/{HOSTILE_CGROUP}", destroyed=False, congested=False)
        expect_fields(found, unread={"messages": 2, "bytes": 2000})
        expect_fields(found, unacknowledged={"messages": 1, "bytes": 100})
        unread, sent = found["memory"]["unread"], found["memory"]["unacknowledged"]
        check.that(unread > 2000 > sent > 100, f"memory is payload and more: {found}")

        headings = "Local Peer Recv-Q Rcvbuf Send-Q Sndbuf Congested Recv-Msgs Recv-Mem Send-Msgs "
        headings += "Send-Mem User Inode TOS Transport Cgroup Process"
        row = [found["local"], "*", 2000, found["receive_limit"], 100, found["send_limit"], "no"]
        row += [2, unread, 1, sent, "nobody", inode, tos, transport, r"/a\u{1b}[2Jb"]
        row += [f"{lab.read('/proc/self/comm')}({os.getpid()})"]
        expect_table(rdsctl("sockets -em"), headings, row)
    expect_in(rdsctl("sockets -e 4000"), f" unreachable:{found['cgroup_id']:x} ")
    with Namespace():
        check.equal(query("sockets -a"), [], "sockets of another namespace")


@case(each_module)
def kill_ends_the_sockets_that_match(node: Node) -> None:
    """The C module has neither this nor the details, and rdsctl says so."""
    if not node.first:
        return
    victim, spared = node.bind(port=4000), node.bind(port=4001)
    expect_error("sockets -K", 2, "FILTER")
    if not node.rust:
        expect_error("sockets -K 4000", 1, "cannot destroy a socket")
        expect_in(programs.run("rdsctl sockets -em").stderr, "some details are missing")
        expect_fields(query("sockets -em 4000")[0], uid=None, cgroup=None, memory=None)
        return
    expect_error("sockets -K 4000", 1, "needs CAP_NET_ADMIN", root=False)

    def read() -> None:
        with check.fails(ECONNABORTED, "a read of the destroyed socket"):
            victim.recv(1)

    reader = Background(read)
    reader.wait_until_asleep()
    check.equal(ports("-K sport < 4001"), [4000], "ports that were destroyed")
    reader.result()
    listed = [(each["local"], each["destroyed"]) for each in query("sockets -ae")]
    check.equal(listed, [(None, True), (f"{node.host}:4001", False)], "sockets")
    check.equal(query("sockets -aK sport 0"), [], "sockets that were destroyed again")
    node.bind(port=4000).sendto(b"alive", spared.getsockname())
    check.equal(spared.recv(8), b"alive")
