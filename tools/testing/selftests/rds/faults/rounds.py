# SPDX-License-Identifier: GPL-2.0
"""Endless rounds of RDMA: ask for a region, read it, write it, and check both.

A transfer may fail, since a dropped link ends it. One that reports success must have moved its
data and delivered its message, and a message must not arrive without its data.
"""

import itertools
import struct

from faults.refusals import until_accepted
from faults.tally import Tally
from lib import abi, check, rdma, traffic
from lib.node import Link
from lib.rdma import Buffer, Transfer

SIZE = 12 * abi.KIB
_READ = abi.RDMA_READ | abi.RDMA_FENCE | abi.RDMA_NOTIFY_ME
_WRITE = abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME
# The round, and whether the write of the one before succeeded.
_REQUEST = struct.Struct("<I?")
_WRITTEN = b"w"


def initiate(link: Link, tally: Tally, excused: tuple[int, ...]) -> None:
    buffer, wrote = Buffer(SIZE), False

    def transfer(cookie: int, flags: int, token: int, message: bytes) -> bool:
        request = Transfer(cookie, [buffer.span()], flags, token)
        until_accepted(excused, request.send, link, message)
        ((reported, status),) = until_accepted(excused, rdma.statuses, link.sock)
        check.equal(reported, token, "token of the one status")
        tally.transfers += 1
        if status == abi.STATUS_SUCCESS:
            tally.last_success = tally.transfers
        else:
            tally.failed_transfers += 1
        return status == abi.STATUS_SUCCESS

    for number in itertools.count():
        until_accepted(excused, traffic.send_one, link, _REQUEST.pack(number, wrote))
        cookie, wrote = until_accepted(excused, rdma.take_offer, link), False
        if transfer(cookie, _READ, 2 * number, b""):
            buffer.expect(traffic.payload(2 * number, SIZE), "data of a successful read")
            buffer.memory[:] = traffic.payload(2 * number + 1, SIZE)
            wrote = transfer(cookie, _WRITE, 2 * number + 1, _WRITTEN)


def serve(link: Link, excused: tuple[int, ...], unavailable: tuple[int, ...]) -> None:
    """Registering a region may also be refused with an errno of `unavailable`."""
    buffer, cookie, number, written = Buffer(SIZE), 0, -1, False
    while True:
        message = until_accepted(excused, link.sock.recv, _REQUEST.size)
        if message == _WRITTEN:
            check.that(not written, "the message of a write arrives once")
            buffer.expect(traffic.payload(2 * number + 1, SIZE), "data ahead of its message")
            written = True
        elif message:
            asked, wrote = _REQUEST.unpack(message)
            check.equal(asked, number + 1, "round")
            check.that(written or not wrote, "a successful write has delivered its message")
            number, written = asked, False
            if cookie:
                rdma.free_mr(link.sock, cookie, abi.RDMA_INVALIDATE)
            buffer.memory[:] = traffic.payload(2 * number, SIZE)
            cookie = until_accepted(unavailable, rdma.offer, link, buffer.span())
