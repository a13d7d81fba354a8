# SPDX-License-Identifier: GPL-2.0
"""Streams in both directions, and RDMA where there is any, in a process that a fault may kill."""

import os
import random
import signal
import socket
import threading
import traceback
from collections import Counter
from collections.abc import Callable, Collection
from errno import EADDRNOTAVAIL, ENODEV, ENOMEM

from faults import neighbours, poison, rounds, stream
from faults.refusals import until_accepted
from faults.tally import FAILURES, HARM, Tally
from lib import abi, addresses, check, lab, require, sockets, traffic
from lib.abi import KIB
from lib.background import Background
from lib.node import Link, Node

# Small, so that senders block and ports congest.
BUFFER = 64 * KIB
# Each generation has a port for each of these. The last two are bound again and again.
_ROLES = _RECEIVER, _INITIATOR, _OWNER, _PAUSED, _SENDER, _PASSING_INITIATOR = range(6)
# And one for each socket of the neighbours.
_NEIGHBOURS = range(len(_ROLES), len(_ROLES) + neighbours.SOCKETS)
_FIRST_PORT = 20000
_GENERATIONS = 3000


class Workload:
    """Both guests make each call together, but for `kill`, `forget_orphans` and `excuse`.

    A killed process ends a generation. All that it had sent must still arrive, and then the peer's
    is killed too. What that one has sent to the dead ports is not counted. The next generation has
    ports and numbers of its own.
    """

    def __init__(
        self,
        node: Node,
        refusals: tuple[int, ...],
        seed: int = traffic.SEED,
        has_neighbours: bool = False,
        host: str = "",
        pause: float = 0,
    ) -> None:
        """`refusals` are the errnos that the coming faults may cause. Any other is a failure.

        With a `pause` after each message and each round, it leaves the guests time for more faults.
        """
        require.kernel_change("inject faults under load")
        self._node = node
        self._refusals = refusals
        self._seed = seed
        self._has_neighbours = has_neighbours
        # Not the control link's, so that it can be taken away.
        self.host = host or addresses.fresh()
        self._pause = pause
        self.peer_host = node.swap(self.host)
        addresses.resolve((self.peer_host, 0))
        self._generation = 0
        self._earlier: Counter[str] = Counter()
        self._tally = Tally.shared()
        self._pid = 0
        self._buffers, self._regions = rounds.buffers(node.first), rounds.regions(node.first)
        self._has_orphans = False
        self._excuses: tuple[set[str], set[str]] = set(), set()
        self._failures_judged: Counter[str] = Counter()
        self._start()

    def _port(self, role: int) -> int:
        return _FIRST_PORT + self._generation % _GENERATIONS * _NEIGHBOURS.stop + role

    def _link(self, role: int, to: int) -> Link:
        """Not one of the node's sockets, which it would keep until the end."""
        sock = sockets.unbound()
        try:
            sock.setsockopt(socket.SOL_SOCKET, abi.SO_SNDBUFFORCE, BUFFER)
            sock.setsockopt(socket.SOL_SOCKET, abi.SO_RCVBUFFORCE, BUFFER)
            sock.bind((self.host, self._port(role)))
        except OSError:
            sock.close()
            raise
        return Link(sock, (self.peer_host, self._port(to)))

    def _start(self) -> None:
        self._earlier.update(self._tally.figures())
        self._tally = Tally.shared()
        self._generation += 1
        pairs = (_RECEIVER, _SENDER), (_INITIATOR, _OWNER), (_OWNER, _INITIATOR), (_PAUSED, 0)
        links = [self._link(*pair) for pair in pairs]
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
        self._settle()

    def _run(self, receiver: Link, initiator: Link, owner: Link, _paused: Link) -> None:
        # Faults come sooner if the process that injects them goes first.
        os.nice(10)
        # The others can only refuse a region, or a bind for want of the device or the address.
        excused = (ENOMEM,) if ENOMEM in self._refusals else ()
        unbindable = (*excused, EADDRNOTAVAIL) if ENODEV in self._refusals else excused
        tally, own_poison = self._tally, poison.of(self._node.first)

        def rng(role: int) -> random.Random:
            return random.Random(f"{self._seed} {self._generation} {self.host} {role}")

        def links(role: int, to: int) -> Callable[[], Link]:
            return lambda: until_accepted(unbindable, self._link, role, to)

        def receive() -> None:
            audit = stream.Audit(tally)
            while True:
                audit.take(until_accepted(excused, receiver.sock.recv, 2 * stream.LARGEST))

        senders, passing = links(_SENDER, _RECEIVER), links(_PASSING_INITIATOR, _OWNER)
        Background(receive)
        Background(
            lambda: stream.produce(senders, own_poison, tally, rng(_SENDER), excused, self._pause)
        )
        if self._has_neighbours:
            theirs = [links(role, _PAUSED) for role in _NEIGHBOURS]
            Background(lambda: neighbours.run(theirs, tally, rng(_PAUSED), excused))
        if lab.over_tcp():
            threading.Event().wait()
        Background(rounds.Owner(owner, self._regions, tally, excused, self._refusals).serve)
        rounds.initiate(
            initiator, passing, self._buffers, tally, rng(_INITIATOR), excused, self._pause
        )

    def kill(self) -> None:
        """The peer may still hold the cookie of a region that this frees."""
        self._kill()
        self._has_orphans = True
        self.excuse(theirs=["remote_error"])

    def _kill(self) -> None:
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            status, self._pid = os.waitpid(self._pid, 0)[1], 0
            self._buffers.take_all_back()
            self._regions.take_all_back()
            check.equal(os.waitstatus_to_exitcode(status), -signal.SIGKILL, "end of the workload")

    def forget_orphans(self) -> None:
        """The stream need then be whole only as far as it got."""
        self._has_orphans = False

    def excuse(self, own: Collection[str] = (), theirs: Collection[str] = ()) -> None:
        """Allow transfers to fail in these ways of FAILURES, until the next recovery."""
        for allowed, more in zip(self._excuses, (own, theirs), strict=True):
            if more:
                allowed.update(more, ["lost_at_close"])

    def recover(self) -> None:
        """See the work go on after a fault, and judge what the fault has done."""
        (own, theirs), self._excuses = self._excuses, (set(), set())
        peer_runs, granted = self._node.swap((bool(self._pid), theirs))
        if self._pid and peer_runs:
            self._settle(new_region="remote_error" in granted)
            self._judge(own | granted)
        else:
            self._end_generation(own | granted)
            self._start()
            self._judge(set())

    def finish(self) -> None:
        if self._node.first:
            self.kill()
        self._end_generation(self._node.swap(self._excuses[1]))

    def _wait_until(self, condition: Callable[[], object]) -> None:
        def holds() -> object:
            check.equal(os.waitpid(self._pid, os.WNOHANG)[0], 0, "exit of the workload")
            return condition()

        check.wait_until(holds)

    def await_messages(self) -> None:
        """For one guest: wait until some more have arrived."""
        expected = self._tally.next_expected + 2
        self._wait_until(lambda: self._tally.next_expected >= expected)

    def _settle(self, new_region: bool = False) -> None:
        """Wait for a message and a transfer that began after this call to arrive, each way.

        All earlier transfers have then been judged.
        """
        tally = self._tally
        own = tally.sent, tally.round_asked if new_region else tally.round_begun
        sent, latest = self._node.swap(own)
        latest = -1 if lab.over_tcp() else latest
        # One message may be under way already.
        self._wait_until(lambda: tally.next_expected >= sent + 2 and tally.round_served > latest)
        self._node.sync()

    def _end_generation(self, excuses: set[str]) -> None:
        """One guest's process has been killed. The end of its stream follows its orphans."""
        tally, orphans, self._has_orphans = self._tally, self._has_orphans, False
        if self._node.swap(orphans):
            self._wait_until(lambda: tally.ended)
            tally.killed, tally.sent_by_killed = 1, tally.checked
            self._node.tell()
        elif orphans:
            link = self._link(_SENDER, _RECEIVER)
            with link.sock:
                traffic.send_one(link, stream.end(tally.sent))
                self._node.hear()
        self._kill()
        self._node.sync()
        self._buffers.expect_all_poisoned()
        self._regions.expect_all_poisoned()
        self._judge(excuses)

    def _judge(self, excuses: set[str]) -> None:
        figures = self.figures()
        check.equal({name: figures[name] for name in HARM if figures[name]}, {}, "messages harmed")
        failures = Counter({name: figures[name] for name in FAILURES})
        new, self._failures_judged = failures - self._failures_judged, failures
        unexcused = {name: count for name, count in new.items() if name not in excuses}
        check.equal(unexcused, {}, "failed transfers that the fault does not account for")

    def figures(self) -> dict[str, int]:
        """This guest's, over all generations."""
        return {name: self._earlier[name] + count for name, count in self._tally.figures().items()}
