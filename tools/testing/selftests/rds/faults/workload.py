# SPDX-License-Identifier: GPL-2.0
"""Streams and RDMA in both directions, in a process that a fault may kill."""

import os
import random
import signal
import traceback
from collections import Counter
from errno import ENOMEM
from functools import partial

from faults import rounds, stream
from faults.refusals import until_accepted
from faults.tally import HARM, Tally
from lib import addresses, check, require, traffic
from lib.abi import KIB
from lib.background import Background
from lib.node import Link, Node

# Small, so that senders block and ports congest.
BUFFER = 64 * KIB
# The ports of the stream, of the initiator of RDMA, and of the owner of the regions.
_ROLES = 3
_FIRST_PORT = 20000
_GENERATIONS = 10000


class Workload:
    """Both guests make each call together, but for `kill`.

    Closing a socket cancels what it has queued, so a killed process ends a generation: its streams
    must be whole as far as they got, and the next has ports and numbers of its own.
    """

    def __init__(self, node: Node, refusals: tuple[int, ...], seed: int = traffic.SEED) -> None:
        """`refusals` are the errnos that the coming faults may cause. Any other is a failure."""
        require.kernel_change("inject faults under load")
        self._node = node
        self._refusals = refusals
        self._seed = seed
        # Not the control link's, so that it can be taken away.
        self.host = addresses.fresh()
        self.peer_host = node.swap(self.host)
        addresses.resolve((self.peer_host, 0))
        self._generation = 0
        self._earlier: Counter[str] = Counter()
        self._tally = Tally.shared()
        self._pid = 0
        self.restart()

    def restart(self) -> None:
        self.kill()
        self._earlier.update(self._tally.figures())
        self._tally = Tally.shared()
        self._generation += 1
        port = _FIRST_PORT + self._generation % _GENERATIONS * _ROLES
        links = [
            Link(
                self._node.bind(self.host, port + own, BUFFER, BUFFER), (self.peer_host, port + to)
            )
            for own, to in ((0, 0), (1, 2), (2, 1))
        ]
        self._node.sync()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                self._run(*links)
            except BaseException:
                traceback.print_exc()
            os._exit(1)
        for link in links:
            link.sock.close()
        self.settle()

    def _run(self, messages: Link, initiator: Link, owner: Link) -> None:
        # Faults come sooner if the process that injects them goes first.
        os.nice(10)
        # The others can only refuse a region.
        excused = (ENOMEM,) if ENOMEM in self._refusals else ()
        rng = random.Random(f"{self._seed} {self._generation} {self.host}")
        send = partial(until_accepted, excused, traffic.send_one, messages)
        Background(lambda: stream.produce(send, self._tally, rng))
        Background(lambda: rounds.initiate(initiator, self._tally, excused))
        Background(lambda: rounds.serve(owner, excused, self._refusals))
        audit = stream.Audit(self._tally)
        while True:
            audit.take(until_accepted(excused, messages.sock.recv, 2 * stream.LARGEST))

    @property
    def running(self) -> bool:
        return self._pid != 0

    def kill(self) -> None:
        if self.running:
            os.kill(self._pid, signal.SIGKILL)
            status, self._pid = os.waitpid(self._pid, 0)[1], 0
            check.equal(os.waitstatus_to_exitcode(status), -signal.SIGKILL, "end of the workload")

    def settle(self) -> None:
        """Wait for a message and a successful transfer that began after this call, each way."""
        tally = self._tally
        # One of each may be under way already.
        transfers, messages = tally.transfers + 2, self._node.swap(tally.sent) + 2

        def caught_up() -> bool:
            check.equal(os.waitpid(self._pid, os.WNOHANG)[0], 0, "exit of the workload")
            return bool(tally.next_expected >= messages and tally.last_success >= transfers)

        check.wait_until(caught_up)
        self._node.sync()

    def figures(self) -> dict[str, int]:
        """This guest's, over all generations."""
        return {name: self._earlier[name] + count for name, count in self._tally.figures().items()}

    def expect_no_harm(self) -> None:
        figures = self.figures()
        check.equal({name: figures[name] for name in HARM if figures[name]}, {}, "messages harmed")

    def finish(self) -> None:
        self.kill()
        self._node.sync()
        self.expect_no_harm()
