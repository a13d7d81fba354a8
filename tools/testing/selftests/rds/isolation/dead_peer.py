# SPDX-License-Identifier: GPL-2.0
"""What is queued for a dead peer holds up no other, and keeps no memory once it has gone."""

import select
from errno import EAGAIN

from lib import check, memory, module, queues, sockets, traffic
from lib.abi import INFO_SEND_MESSAGES, KIB, MIB
from lib.case import case
from lib.config import any_fabric, native, two_kernels
from lib.lab import ABSENT
from lib.node import Link, Node

SIZE = KIB
BUFFER = 64 * KIB


@case(native, debug=True)
def leaves_a_server_room_for_the_others(node: Node) -> None:
    """The server never blocks, and sleeps in poll. It has yet to connect to the live peer."""
    link, count = node.fresh_links(1)[0], node.scaled(532, 50)
    if not node.first:
        for index in range(count):
            traffic.receive_one(link, traffic.payload(index, SIZE))
        return
    sockets.set_send_buffer(link.sock, BUFFER)
    dead = Link(link.sock, (ABSENT, 4000))
    for _ in range(BUFFER // SIZE):
        traffic.send_one(dead, bytes(SIZE))
    check.equal(sockets.ready(link.sock, select.POLLOUT), 0, "readiness of a full buffer")
    for index in range(count):
        check.equal(traffic.try_send(dead, bytes(SIZE)), EAGAIN, "errno for the dead peer")
        while code := traffic.try_send(link, traffic.payload(index, SIZE)):
            check.equal(code, EAGAIN, "errno for the live peer")
            sockets.wait_for(link.sock, select.POLLOUT)
    queued = queues.of(link.sock, INFO_SEND_MESSAGES)
    held = [entry for entry in queued if entry.remote == dead.peer]
    check.equal(len(held), BUFFER // SIZE, "messages that still wait for the dead peer")


@case(native, any_fabric, two_kernels)
def queue_shrinks_while_a_message_is_left(node: Node) -> None:
    # The links of earlier cases would give back their grown windows meanwhile. After a reload of
    # this node alone, the peer would make them all again.
    module.restart_both(node)
    if not node.first:
        return
    sock, others = node.bind(), [node.bind() for _ in range(2)]
    sock.sendto(b"left", (ABSENT, 4001))
    before = memory.kernel_bytes()
    # They take turns, since the messages of one socket in a row would share an entry.
    for other in others * 25_000:
        other.sendto(b"", (ABSENT, 4000))
    check.that(memory.kernel_bytes() > before + 4 * MIB, "the queue has grown")
    sock.sendto(b"left", (ABSENT, 4001))
    for other in others:
        sockets.cancel(other, (ABSENT, 4000))
    memory.wait_until_below(before + 2 * MIB)


@case(native, debug=True)
def cancel_leaves_no_hole_and_spares_the_neighbours(node: Node) -> None:
    """The link goes on sending while the cancel works through a long queue."""
    cancelled, spared = traffic.establish(node, node.link()), node.link()
    count = node.scaled(3000, 300)
    if node.first:
        for index in range(count):
            traffic.send_one(cancelled, traffic.payload(index, 4 * KIB))
            if index % 10 == 0:
                traffic.send_one(spared, traffic.payload(index, 8))
        sockets.cancel(cancelled.sock, cancelled.peer)
        traffic.send_one(cancelled, b"")
        return
    index = 0
    while message := cancelled.sock.recv(4 * KIB):
        check.same_bytes(message, traffic.payload(index, 4 * KIB), f"message {index}")
        index += 1
    for index in range(0, count, 10):
        traffic.receive_one(spared, traffic.payload(index, 8))
