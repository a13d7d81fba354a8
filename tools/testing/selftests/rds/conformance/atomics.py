# SPDX-License-Identifier: GPL-2.0
"""Atomic operations. rxe has the plain ones and siw has none."""

import struct
import time
from errno import EINVAL, EOPNOTSUPP

from conformance.differences import ATOMICS
from conformance.pins import balanced
from faults.trace import Trace
from lib import abi, check, cmsg, device, module, rdma, require, traffic, wire
from lib.abi import CMSG_ATOMIC_CSWP, CMSG_ATOMIC_FADD, PAGE
from lib.adapter import with_atomics
from lib.case import case
from lib.node import Link, Node
from lib.rdma import Buffer

# Where the operations act, within the region.
WORD = 24
DELAY_MS = 200


def word(buffer: Buffer, offset: int) -> int:
    value: int = struct.unpack_from("Q", buffer.memory, offset)[0]
    return value


def shared_word(node: Node, link: Link, initial: int) -> tuple[Buffer, int]:
    """Guest 2 offers a word; guest 1 gets a buffer for results. Both get the cookie."""
    buffer = Buffer(PAGE)
    if node.first:
        return buffer, rdma.take_offer(link)
    struct.pack_into("Q", buffer.memory, WORD, initial)
    return buffer, rdma.offer(link, buffer.span())


@case(ATOMICS, with_atomics, debug=True)
@balanced
def fetch_add_and_compare_swap(node: Node) -> None:
    require.that(device.has_atomics(), "a device with atomics")
    link = traffic.establish(node, node.link())
    buffer, cookie = shared_word(node, link, 100)
    for token, (kind, operands, before, after) in enumerate(
        (
            (CMSG_ATOMIC_FADD, [5], 100, 105),
            (CMSG_ATOMIC_FADD, [2**64 - 6], 105, 99),
            (CMSG_ATOMIC_CSWP, [98, 1], 99, 99),
            (CMSG_ATOMIC_CSWP, [99, 2**63], 99, 2**63),
        )
    ):
        if node.first:
            request = rdma.atomic(kind, cookie, buffer.address + 8, WORD, operands, token)
            cmsg.send(link, [request], b"done")
            rdma.expect_status(link.sock, token)
            check.equal(word(buffer, 8), before, "value fetched")
        else:
            traffic.receive_one(link, b"done")
            check.equal(word(buffer, WORD), after, "value stored")
        node.sync()


@case(ATOMICS)
@balanced
def unsupported_kinds_are_refused_at_once(node: Node) -> None:
    require.that(device.is_software(), "rxe or siw, which have no masked atomics")
    link = traffic.establish(node, node.fresh_link())
    buffer, cookie = shared_word(node, link, 100)
    kinds = [abi.CMSG_MASKED_ATOMIC_FADD, abi.CMSG_MASKED_ATOMIC_CSWP]
    if not device.has_atomics():
        kinds += [CMSG_ATOMIC_FADD, CMSG_ATOMIC_CSWP]
    with Trace("state") as trace:
        if node.first:
            for kind in kinds:
                with check.fails(EOPNOTSUPP, kind):
                    cmsg.send(link, [rdma.atomic(kind, cookie, buffer.address, WORD, [1, 2, 4, 8])])
        traffic.establish(node, link)
        check.equal(trace.events((*link.hosts, 0)), [], "changes of the connection's state")


@case(ATOMICS, with_atomics)
@balanced
def misaligned_word_is_refused_at_once(node: Node) -> None:
    """A device would answer it by ending the link."""
    require.that(device.has_atomics(), "a device with atomics")
    link = traffic.establish(node, node.link())
    buffer, cookie = shared_word(node, link, 100)
    if node.first:
        with check.fails(EINVAL, "an addition to a misaligned word"):
            cmsg.send(link, [rdma.atomic(CMSG_ATOMIC_FADD, cookie, buffer.address, WORD + 4, [1])])
    node.sync()


def add_through_resets(link: Link, cookie: int, results: Buffer) -> list[int]:
    """Resets under each addition until one is caught, and then adds once more. Returns statuses."""
    statuses: list[int] = []

    def add(reset: bool) -> None:
        n = len(statuses)
        request = rdma.atomic(CMSG_ATOMIC_FADD, cookie, results.address + 8 * n, WORD, [4**n], n)
        cmsg.send(link, [request], bytes([n]))
        if reset:
            # Its cookie check takes one delay, and its answer comes after a second.
            time.sleep(1.5 * DELAY_MS / 1000)
            module.reset(*link.path)
        ((token, status),) = rdma.statuses(link.sock)
        check.equal(token, n, "token")
        statuses.append(status)

    while not any(statuses):
        check.that(len(statuses) < 8, "some reset interrupts an addition")
        add(reset=True)
    add(reset=False)
    return statuses


@case(ATOMICS, with_atomics, debug=True, seconds=60)
@balanced
def never_twice_after_a_reset(node: Node) -> None:
    """Each addition has two bits of the word to itself, which count how often it ran.

    The owner's answers are slow, so it has run one that the initiator still waits for.
    """
    link = traffic.establish(node, *node.fresh_links(1))
    buffer, cookie = shared_word(node, link, 0)
    if node.first:
        node.hear()
        statuses = add_through_resets(link, cookie, buffer)
        check.equal(statuses[-2:], [abi.STATUS_DROPPED, abi.STATUS_SUCCESS], "the last statuses")
        traffic.send_one(link, b"")
        node.tell({n: word(buffer, 8 * n) for n, status in enumerate(statuses) if not status})
        return
    with wire.delayed(DELAY_MS):
        node.tell()
        arrived = [message[0] for message in iter(lambda: link.sock.recv(1), b"")]
    total, fetched = word(buffer, WORD), node.hear()
    runs = [total >> 2 * n & 3 for n in range(max(fetched) + 1)]
    check.equal(max(runs), 1, f"the most runs of any addition, of {runs}")
    check.equal(arrived, list(fetched), "messages, one for each success")
    check.that(all(runs[n] for n in fetched), "each success did run")
    check.equal(fetched, {n: total % 4**n for n in fetched}, "values fetched")
