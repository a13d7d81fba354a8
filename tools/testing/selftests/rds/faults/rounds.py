# SPDX-License-Identifier: GPL-2.0
"""Endless rounds of RDMA: ask for a region, read and write it, and poison what comes back.

Each transfer has a message. The owner's next offer lists those that arrived, so that the initiator
can hold them against the statuses.
"""

import itertools
import marshal
import random
import signal
import socket
import struct
import time
from collections.abc import Callable
from ctypes import addressof, c_uint64

from faults import plans
from faults.plans import Ending, Piece, Plan
from faults.poison import Loan, Pool
from faults.refusals import until_accepted
from faults.tally import FAILURES, Tally
from lib import abi, check, cmsg, raw, rdma, sockets, traffic
from lib.node import Link
from lib.rdma import Transfer

_READ = abi.RDMA_READ | abi.RDMA_FENCE | abi.RDMA_NOTIFY_ME
_WRITE = abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME
# A buffer stays poisoned for at least two rounds before it is lent again.
_ROUNDS_IN_A_POOL = 3
_SECONDS_TO_A_SIGNAL = 0.001
_LONGEST_MESSAGE = 256


def buffers(first: bool) -> Pool:
    return Pool("a local buffer", _ROUNDS_IN_A_POOL * plans.MOST_TRANSFERS, plans.LARGEST, first)


def regions(first: bool) -> Pool:
    return Pool("a region", _ROUNDS_IN_A_POOL, plans.MOST_TRANSFERS * plans.LARGEST, first)


class Round:
    """The initiator's half."""

    def __init__(self, plan: Plan, pool: Pool, tally: Tally, excused: tuple[int, ...]) -> None:
        self._plan = plan
        self._pieces = plan.pieces()
        self._pool = pool
        self._tally = tally
        self._excused = excused
        # These three are by the index of the transfer, which is its token too.
        self._loans: dict[int, Loan] = {}
        self._contents: dict[int, bytes] = {}
        self._statuses: dict[int, int] = {}

    def start(self, link: Link, cookie: int) -> None:
        self._tally.round_begun = self._plan.number
        for index, piece in enumerate(self._pieces):
            self._loans[index] = self._pool.lend(piece.before(at_owner=False))
        for index, piece in enumerate(self._pieces):
            flags, remote = _WRITE if piece.writes else _READ, (piece.offset, len(piece.data))
            transfer = Transfer(cookie, [self._loans[index].span], flags, index, remote)
            message = marshal.dumps((self._plan.number, index))
            until_accepted(self._excused, transfer.send, link, message)
            self._tally.transfers += 1

    def take_buffers_back(self) -> None:
        """The last are the likeliest to be in use still."""
        while self._loans:
            index, loan = self._loans.popitem()
            self._contents[index] = self._pool.take_back(loan)

    def await_statuses(self, sock: socket.socket) -> None:
        while len(self._statuses) < len(self._pieces):
            reports = until_accepted(self._excused, rdma.statuses, sock)
            for index, _ in reports:
                if index in self._loans:
                    self._contents[index] = self._pool.take_back(self._loans.pop(index))
            for index, status in reports:
                self._note(index, status)

    def _note(self, index: int, status: int) -> None:
        check.that(index not in self._statuses, f"transfer {index} of {self._plan} has one status")
        self._statuses[index] = status
        if status == abi.STATUS_SUCCESS:
            self._expect_data(index)
        else:
            self._tally.count("cut_short" if self._plan.causes(status) else FAILURES[status - 1])

    def _expect_data(self, index: int) -> None:
        what = f"the local buffer of transfer {index} in {self._plan}"
        check.same_bytes(self._contents[index], self._pieces[index].data, what)

    def judge(self, arrived: bytes) -> None:
        self._plan.expect_messages(self._statuses, arrived)
        self._tally.delivered += len(arrived)
        for index in range(len(self._pieces)):
            if index in arrived:
                self._expect_data(index)
            elif index not in self._statuses:
                aborted = self._plan.ending == Ending.ABORT
                self._tally.count("cut_short" if aborted else "lost_at_close")


def initiate(
    link: Link,
    another_link: Callable[[], Link],
    pool: Pool,
    tally: Tally,
    rng: random.Random,
    excused: tuple[int, ...],
    pause: float,
) -> None:
    """For the main thread, which gets the signals."""
    signal.signal(signal.SIGALRM, lambda *_: None)
    # A stale cookie has the next 256 operations checked. Those must not be all that ever run.
    early_frees = rng.random() < 1 / 3
    previous = None
    for number in itertools.count(1):
        if pause:
            time.sleep(pause)
        plan, tally.round_asked = plans.draw(number, rng, early_frees), number
        until_accepted(excused, traffic.send_one, link, marshal.dumps(tuple(plan)))
        offer = until_accepted(excused, cmsg.receive, link.sock)
        check.equal(offer.source, link.peer, "source of an offer")
        (cookie,) = struct.unpack("Q", offer.only(abi.CMSG_RDMA_DEST))
        if previous:
            previous.judge(offer.message)
        previous = current = Round(plan, pool, tally, excused)
        if plan.ending in (Ending.CLOSE, Ending.ABORT):
            passing = another_link()
            current.start(passing, cookie)
            _close(passing.sock, abort=plan.ending == Ending.ABORT)
            current.take_buffers_back()
            tally.count("aborts" if plan.ending == Ending.ABORT else "closes")
            continue
        current.start(link, cookie)
        if plan.ending == Ending.CANCEL:
            link.sock.setsockopt(abi.SOL_RDS, abi.RDS_CANCEL_SENT_TO, raw.sockaddr(*link.peer))
            current.take_buffers_back()
            tally.cancels += 1
        current.await_statuses(link.sock)


def _close(sock: socket.socket, abort: bool) -> None:
    if abort:
        sockets.set_linger(sock, 0)
    signal.setitimer(signal.ITIMER_REAL, _SECONDS_TO_A_SIGNAL)
    sock.close()
    signal.setitimer(signal.ITIMER_REAL, 0)


class Owner:
    """Registering a region may also be refused with an errno of `unavailable`."""

    def __init__(
        self,
        link: Link,
        pool: Pool,
        tally: Tally,
        excused: tuple[int, ...],
        unavailable: tuple[int, ...],
    ) -> None:
        self._link = link
        self._pool = pool
        self._tally = tally
        self._excused = excused
        self._unavailable = unavailable
        self._plan = Plan(0, Ending.STATUS, ())
        self._pieces: list[Piece] = []
        self._arrived = b""
        self._cookie = c_uint64()
        self._loan: Loan | None = None
        self._when_freed = b""

    def serve(self) -> None:
        while True:
            message = until_accepted(self._excused, self._link.sock.recv, _LONGEST_MESSAGE)
            words = marshal.loads(message)
            if len(words) == len(Plan._fields):
                self._offer(Plan(*words))
            else:
                self._take_message(*words)

    def _offer(self, plan: Plan) -> None:
        check.equal(plan.number, self._plan.number + 1, "round")
        self._free()
        self._plan, self._pieces = plan, plan.pieces()
        arrived, self._arrived = self._arrived, b""
        self._loan = self._pool.lend(b"".join(p.before(at_owner=True) for p in self._pieces))
        request = rdma.map_request(self._loan.span, 0, addressof(self._cookie))
        until_accepted(self._unavailable, cmsg.send, self._link, [request], arrived)

    def _take_message(self, number: int, index: int) -> None:
        what = f"transfer {index} of {self._plan}"
        check.equal(number, self._plan.number, "the round of a transfer's message")
        check.that(all(other < index for other in self._arrived), f"{what} comes once, in order")
        self._arrived += bytes([index])
        piece = self._pieces[index]
        region = self._pool.read(self._loan) if self._loan else self._when_freed
        if self._loan and self._plan.ending == Ending.EARLY_FREE:
            self._free()
            self._tally.early_frees += 1
        check.same_bytes(piece.of(region), piece.data, f"the region at the message of {what}")
        self._tally.round_served = number

    def _free(self) -> None:
        if self._loan:
            flags = abi.RDMA_INVALIDATE if self._plan.number % 2 else 0
            rdma.free_mr(self._link.sock, self._cookie.value, flags)
            self._when_freed, self._loan = self._pool.take_back(self._loan), None
            self._tally.regions += 1
