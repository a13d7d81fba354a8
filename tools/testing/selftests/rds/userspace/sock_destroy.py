# SPDX-License-Identifier: GPL-2.0
"""SOCK_DESTROY ends a socket under its process."""

import select
import socket
from collections.abc import Callable
from errno import ECONNABORTED, ENOTCONN, EPERM
from functools import partial

from conformance.pins import balanced
from lib import abi, check, congestion, diag, lab, rdma, sockets, traffic
from lib.background import Background
from lib.case import case
from lib.config import any_fabric, native
from lib.config import rdma as over_rdma
from lib.lab import ABSENT, LOOPBACK
from lib.node import Link, Node


def errno_of(call: Callable[[], object]) -> str:
    try:
        call()
    except OSError as error:
        return check.errno_name(error.errno)
    return "success"


@case(native, any_fabric, local=True)
def needs_cap_net_admin(node: Node) -> None:
    """Neither a privileged writer nor a privileged opener of the netlink socket is enough."""
    with lab.unprivileged():
        sock, theirs = node.unbound(), diag.open_socket()
        with check.fails(EPERM, "its owner"):
            diag.destroy(sock)
    request = diag.DESTROY, diag.ACK, diag.request(diag.inode_of(sock))
    with theirs, check.fails(EPERM, "root, by a socket that a user has opened"):
        list(diag.ask(theirs, *request))
    with diag.open_socket() as ours, lab.unprivileged(), check.fails(EPERM, "the reverse"):
        list(diag.ask(ours, *request))
    check.equal(diag.of(sock).flags, 0, "flags of the socket")


@case(native, any_fabric, local=True, debug=True)
def fails_every_later_call(node: Node) -> None:
    sock, other = node.bind(port=4000), node.bind()
    link = Link(sock, other.getsockname())
    # The next small message would take the short way.
    for _ in range(2):
        traffic.send_one(link, b"known")
    sock.sendto(bytes(100), (ABSENT, 4000))
    other.sendto(b"unread", sock.getsockname())
    sockets.wait_for(sock, select.POLLIN)
    for _ in range(2):
        diag.destroy(sock)
    row = diag.of(sock)
    check.equal((row.flags, row.local), (diag.DESTROYED, None), "how it is listed")
    check.equal((row.unread, row.unacknowledged), ((0, 0), (0, 0)), "its queues")
    ended = select.POLLHUP | select.POLLERR
    check.equal(sockets.ready(sock, select.POLLIN) & ended, ended, "its readiness")
    with check.fails(ECONNABORTED, "the first call"):
        sock.recv(1)
    for what, call in (
        ("recv", lambda: sock.recv(1)),
        ("a small send", lambda: traffic.send_one(link, b"small")),
        ("a large send", lambda: traffic.send_one(link, bytes(50000))),
        ("connect", lambda: sock.connect(link.peer)),
    ):
        with check.fails(ENOTCONN, what):
            call()
    # Closing it must leave the port to its new holder.
    heir = node.bind(port=4000)
    sock.close()
    traffic.send_one(Link(other, heir.getsockname()), b"for the heir")
    traffic.receive_one(Link(heir, other.getsockname()), b"for the heir")

    unbound = node.unbound()
    diag.destroy(unbound)
    check.equal(
        [errno_of(lambda: unbound.bind((LOOPBACK, 0))) for _ in range(2)],
        ["ECONNABORTED", "ENOTCONN"],
    )


@case(native, any_fabric, local=True, debug=True)
def wakes_every_kind_of_wait(node: Node) -> None:
    sock, reader = node.bind(sndbuf=4 * congestion.LIMIT), node.bind(rcvbuf=congestion.LIMIT)
    congested, dead = Link(sock, reader.getsockname()), Link(sock, (ABSENT, 4000))
    congestion.fill(congested)
    while not traffic.try_send(dead, bytes(abi.KIB)):
        pass
    calls: list[Callable[[], object]] = [
        lambda: sock.recv(1),
        lambda: traffic.send_one(congested, b"waits for the port"),
        lambda: traffic.send_one(dead, bytes(abi.KIB)),
    ]
    waiting = [Background(partial(errno_of, call)) for call in calls]
    polling = Background(lambda: sockets.wait_for(sock, select.POLLPRI))
    for each in waiting:
        each.wait_until_asleep()
    polling.wait_until_asleep()
    diag.destroy(sock)
    results = sorted(each.result() for each in waiting)
    check.equal(results, ["ECONNABORTED", "ENOTCONN", "ENOTCONN"], "errors of the three calls")
    check.that(polling.result(), "poll returns")


@case(native, debug=True)
def frees_the_senders_of_a_stopped_reader(node: Node) -> None:
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    if node.first:
        node.hear()
        diag.destroy(link.sock)
        return
    congestion.fill(link)
    sender = Background(lambda: traffic.send_one(link, b"goes nowhere"))
    sender.wait_until_asleep()
    node.tell()
    sender.result()


@case(native, over_rdma, any_fabric, local=True, debug=True)
@balanced
def still_gives_the_status_of_each_operation(node: Node) -> None:
    link, buffer = Link(node.bind(), (ABSENT, 4000)), rdma.Buffer(abi.PAGE)
    rdma.Transfer(1, [buffer.span()], abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME, 7).send(link)
    diag.destroy(link.sock)
    check.equal(sockets.take_error(link.sock), "ECONNABORTED", "the pending error")
    rdma.expect_status(link.sock, 7, abi.STATUS_CANCELED)
    with check.fails(ENOTCONN):
        link.sock.recv(1)


def use_until_destroyed(sock: socket.socket) -> str:
    name = sock.getsockname()

    def talk_to_itself() -> None:
        while True:
            sock.sendto(b"small", name)
            sock.sendto(bytes(9000), name)
            sock.recv(9000)

    return errno_of(talk_to_itself)


@case(native, any_fabric, local=True, debug=True)
def amid_calls(node: Node) -> None:
    for round_ in range(node.scaled(30, 8)):
        sock = node.bind(LOOPBACK if round_ % 2 else node.host)
        users = [Background(partial(use_until_destroyed, sock)) for _ in range(2)]
        sockets.wait_for(sock, select.POLLIN)
        diag.destroy(sock)
        check.equal(sorted(user.result() for user in users), ["ECONNABORTED", "ENOTCONN"])
        row = diag.of(sock)
        check.equal((row.unread, row.unacknowledged), ((0, 0), (0, 0)), "its queues")
        sock.close()
