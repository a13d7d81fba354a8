# SPDX-License-Identifier: GPL-2.0
"""The ways to send that set a flag of their own, which the C module takes for an error."""

import ctypes
import os
import socket
import struct
from collections.abc import Callable

from conformance import differences
from lib import check, raw, sockets, traffic, uring
from lib.background import Background
from lib.case import case
from lib.node import Node


def attempt(node: Node, send: Callable[[socket.socket], int], result: int, *sent: bytes) -> None:
    near, far = node.local_links(node.host)
    near.sock.connect(near.peer)
    with check.fails(differences.WRITE_AND_SEND_FLAGS.here):
        check.equal(send(near.sock), result, "result")
        for message in sent:
            traffic.receive_one(far, message)
    traffic.send_one(near, b"next")
    traffic.receive_one(far, b"next")


@case(local=True)
def write(node: Node) -> None:
    attempt(node, lambda sock: os.write(sock.fileno(), b"written"), 7, b"written")
    attempt(node, lambda sock: os.writev(sock.fileno(), [b"in ", b"parts"]), 8, b"in parts")


@case(local=True)
def nosignal(node: Node) -> None:
    attempt(node, lambda sock: sock.send(b"quiet", socket.MSG_NOSIGNAL), 5, b"quiet")


@case(local=True)
def sendmmsg(node: Node) -> None:
    messages = (b"one", b"two", b"three")
    buffers = [ctypes.create_string_buffer(message, len(message)) for message in messages]
    vectors = [(ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer)) for buffer in buffers]
    mmsghdrs = b"".join(struct.pack("16xPN32x", ctypes.addressof(iov), 1) for iov in vectors)
    batch = ctypes.create_string_buffer(mmsghdrs)
    attempt(node, lambda sock: raw.call("sendmmsg", sock, batch, 3, 0), 3, *messages)


@case(local=True, debug=True)
def io_uring_send(node: Node) -> None:
    buffer = ctypes.create_string_buffer(b"ring", 4)
    attempt(node, lambda sock: uring.submit(uring.OP_SEND, sock.fileno(), buffer), 4, b"ring")


@case(local=True, debug=True)
def io_uring_receive(node: Node) -> None:
    near, far = node.local_links(node.host)
    buffer = ctypes.create_string_buffer(16)
    receiver = Background(lambda: uring.submit(uring.OP_RECV, far.sock.fileno(), buffer))
    receiver.wait_until_asleep()
    traffic.send_one(near, b"ring")
    check.equal((receiver.result(), buffer.value), (4, b"ring"))
    check.that(not sockets.has_message(far.sock), "the message was consumed")
