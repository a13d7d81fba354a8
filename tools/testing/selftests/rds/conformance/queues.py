# SPDX-License-Identifier: GPL-2.0
"""Asking what a socket has queued, and lingering until it is acknowledged."""

import fcntl
import socket
import struct
import termios
import time

from conformance import differences
from lib import check, orphans, require, sockets, sysctl, traffic, wire
from lib.background import Background
from lib.case import case
from lib.lab import ABSENT
from lib.node import Node

SIOCOUTQ = termios.TIOCOUTQ
FOR_EVER = 100000


def queued(sock: socket.socket, request: int) -> int:
    count: int = struct.unpack("i", fcntl.ioctl(sock, request, bytes(4)))[0]
    return count


@case(local=True)
def fionread(node: Node) -> None:
    near, far = node.local_links(node.host)
    with check.fails(differences.QUEUE_IOCTLS.here):
        check.equal(queued(far.sock, termios.FIONREAD), 0)
        traffic.send_one(near, bytes(1234))
        far.sock.recv(1, socket.MSG_PEEK)
        check.equal(queued(far.sock, termios.FIONREAD), 1234)
        traffic.receive_one(far, bytes(1234))
        check.equal(queued(far.sock, termios.FIONREAD), 0)


@case(local=True)
def siocoutq(node: Node) -> None:
    sock = node.bind()
    with check.fails(differences.QUEUE_IOCTLS.here):
        check.equal(queued(sock, SIOCOUTQ), 0)
        for size in (1000, 234):
            sock.sendto(bytes(size), (ABSENT, 4000))
        check.equal(queued(sock, SIOCOUTQ), 1234)


@case(differences.LINGER)
def linger_delivers_a_long_burst(node: Node) -> None:
    """The connection does not yet exist when the burst starts, and the wire is slow."""
    link = node.fresh_link()
    sizes = [2000] * 1500
    if node.first:
        sockets.set_linger(link.sock, FOR_EVER)
        with wire.delayed(20):
            traffic.send(link, sizes)
            link.sock.close()
    else:
        traffic.receive(link, sizes)


@case(differences.LINGER, local=True, debug=True)
def linger_ends_with_its_time_or_a_signal(node: Node) -> None:
    if require.may_change_kernel():
        # Otherwise the messages would stay as orphans for the next cases.
        sysctl.put("orphan_timeout_ms", 0)
    timed, endless = node.bind(), node.bind()
    for sock, seconds in ((timed, 1), (endless, FOR_EVER)):
        sockets.set_linger(sock, seconds)
        sock.sendto(b"never acknowledged", (ABSENT, 4000))
    closer = Background(endless.close)
    start = time.monotonic()
    timed.close()
    check.that(time.monotonic() - start >= 0.9, "close waited out its time")
    closer.wait_until_asleep()
    closer.interrupt()
    closer.result()
    if require.may_change_kernel():
        check.wait_until(lambda: not orphans.listed())
