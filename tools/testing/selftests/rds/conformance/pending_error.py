# SPDX-License-Identifier: GPL-2.0
"""A failure that the program gets no status for becomes its socket's pending error."""

import select
import socket
from errno import EREMOTEIO

from conformance.pins import balanced
from lib import abi, check, cmsg, rdma, sockets, traffic
from lib.abi import PAGE, RDMA_NOTIFY_ME, RDMA_WRITE
from lib.background import Background
from lib.case import case
from lib.config import native
from lib.lab import ABSENT
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

TOKEN = 7


class Writer:
    """Guest 1 writes to a page that guest 2 lends, or past its end."""

    def __init__(self, node: Node) -> None:
        (self.link,) = node.fresh_links(1)
        self.sock, self._buffer = self.link.sock, Buffer(PAGE)
        if node.first:
            self._cookie = rdma.take_offer(self.link)
        else:
            rdma.offer(self.link, self._buffer.span())

    def write(self, flags: int, offset: int = 0) -> None:
        spans, remote = [self._buffer.span()], (offset, PAGE)
        Transfer(self._cookie, spans, RDMA_WRITE | flags, TOKEN, remote).send(self.link)

    def fail(self, flags: int = 0) -> None:
        self.write(flags, offset=PAGE)


def expect_no_error(sock: socket.socket) -> None:
    check.equal(sockets.ready(sock, 0), 0, "result of poll")
    check.equal(sockets.take_error(sock), "success", "SO_ERROR")


@case(native, debug=True)
@balanced
def is_returned_once_by_the_next_call(node: Node) -> None:
    writer = Writer(node)
    link, sock = writer.link, writer.sock

    def send() -> None:
        with check.fails(EREMOTEIO, "sendmsg"):
            sock.sendto(b"never sent", link.peer)

    def receive() -> None:
        with check.fails(EREMOTEIO, "recvmsg"):
            sock.recv(1, socket.MSG_DONTWAIT)

    def ask() -> None:
        check.equal(sockets.take_error(sock), "EREMOTEIO", "SO_ERROR")

    for take in (send, receive, ask):
        if node.first:
            writer.fail()
            for _ in range(2):
                check.equal(sockets.wait_for(sock, 0), select.POLLERR, "result of poll")
            take()
            expect_no_error(sock)
        traffic.establish(node, link)


@case(native)
@balanced
def wakes_a_receiver(node: Node) -> None:
    writer = Writer(node)

    def receive() -> None:
        with check.fails(EREMOTEIO, "recvmsg"):
            writer.sock.recv(1)

    if node.first:
        receiver = Background(receive)
        receiver.wait_until_asleep()
        writer.fail()
        receiver.result()
        expect_no_error(writer.sock)


@case(native)
@balanced
def not_set_beside_a_status(node: Node) -> None:
    writer = Writer(node)
    for flags, recverr in ((RDMA_NOTIFY_ME, False), (0, True)) if node.first else ():
        writer.sock.setsockopt(abi.SOL_RDS, abi.RDS_RECVERR, recverr)
        writer.fail(flags)
        rdma.expect_status(writer.sock, TOKEN, abi.STATUS_REMOTE_ERROR)
        expect_no_error(writer.sock)


@case(native)
@balanced
def set_by_a_failure_whose_status_does_not_fit(node: Node) -> None:
    """With room for the header alone, the status is cut off too."""
    writer = Writer(node)
    if not node.first:
        return
    for space in (0, socket.CMSG_SPACE(8)):
        for start, error in ((writer.write, "success"), (writer.fail, "EREMOTEIO")):
            start(RDMA_NOTIFY_ME)
            received = cmsg.receive(writer.sock, space)
            check.that(received.flags & socket.MSG_CTRUNC, "the status was cut off")
            check.equal(sockets.take_error(writer.sock), error, f"SO_ERROR with {space} bytes")
            expect_no_error(writer.sock)


@case(native, local=True)
@balanced
def not_set_by_a_cancel(node: Node) -> None:
    link, buffer = Link(node.bind(), (ABSENT, 4000)), Buffer(PAGE)
    for flags in (RDMA_WRITE, RDMA_WRITE | RDMA_NOTIFY_ME):
        Transfer(1, [buffer.span()], flags).send(link)
    sockets.cancel(link.sock, link.peer)
    # The one status does not fit.
    link.sock.recv(1)
    expect_no_error(link.sock)
