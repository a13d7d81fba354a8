# SPDX-License-Identifier: GPL-2.0
"""A peer that breaks the protocol loses its own connection, and nothing else suffers."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

from faults import frames, rogue, timing
from faults.frames import ROGUE_PORT, VICTIM_PORT, classic, greeting, header, record
from faults.kernel_log import KernelLog
from faults.rogue import Rogue
from faults.trace import Trace
from lib import abi, addresses, check, info, lab, sockets, sysctl, traffic
from lib.abi import KIB
from lib.case import case
from lib.config import native, rxe, siw
from lib.node import Link, Node

SOUND = b"sent before the offence"
SEQUENCE = 100
NEXT = SEQUENCE + 1

# Frames that follow a greeting and one sound message.
OFFENCES = {
    "a short header": [header()[:-1]],
    "unknown flags": [header(flags=0x80)],
    "a second greeting": [greeting(0)],
    "too many credits": [header(grant=0xFFFF)],
    "a window too small to work": [header(window=2)],
    "an acknowledgement of what was never sent": [header(ack=2**64 - 1)],
    "more updates than the frame holds": [header(updates=255)],
    "an update for no port": [header(updates=1) + frames.UPDATE.pack(1024, 1)],
    "a short record": [header() + record(NEXT, b"")[:-1]],
    "a length past the largest": [header() + record(NEXT, b"x", abi.MAX_MESSAGE + 1)],
    "unknown record flags": [header() + record(NEXT, b"x", 1 | 1 << 31)],
    "a message in crumbs": [header() + record(NEXT, bytes(5000), 20000), header() + b"x"],
    "a repeated sequence number": [header() + record(SEQUENCE, b"again")],
    "the last sequence number": [header() + record(2**64 - 1, b"x")],
}

FIRST_FRAMES = {
    "a message in place of the greeting": header(grant=8) + record(SEQUENCE, b"x"),
    "a short greeting": greeting(8)[:-1],
    "no generation": greeting(8, generation=0),
    "tiny frames": greeting(8, frame_size=64),
}

_FRAGMENT = bytes(frames.CLASSIC_FRAGMENT)
CLASSIC_OFFENCES = {
    "a short header": [classic(NEXT, b"")[:-1]],
    "a wrong checksum": [classic(NEXT, b"x", checksum=1)],
    "a length past the largest": [classic(NEXT, _FRAGMENT, abi.MAX_MESSAGE + 1)],
    "less payload than stated": [classic(NEXT, b"x", 100)],
    "a fragment of another message": [classic(NEXT, _FRAGMENT, 9000), classic(NEXT + 1, b"x")],
}


class Victim:
    """Guest 1: the socket that the rogue sends to, and a connection that has no part in it."""

    def __init__(self, node: Node, rcvbuf: int = abi.MIB) -> None:
        self.link = Link(node.bind(port=VICTIM_PORT, rcvbuf=rcvbuf), (node.peer_host, ROGUE_PORT))
        self._bystanders = node.local_links(node.host, addresses.fresh())
        self.expect_bystander_served()

    def expect_bystander_served(self) -> None:
        for sender, receiver in (self._bystanders, reversed(self._bystanders)):
            traffic.send_one(sender, b"undisturbed")
            traffic.receive_one(receiver, b"undisturbed")

    @contextmanager
    def expecting(self, counter: str, drops: int, what: str) -> Iterator[None]:
        counters = info.Counters()
        yield
        counters.wait_for(counter)
        counters.wait_for("conn_reset", drops)
        self.expect_bystander_served()
        check.equal((counters[counter], counters["conn_reset"]), (1, drops), f"counts after {what}")
        check.that(not sockets.has_message(self.link.sock), f"nothing is delivered after {what}")


def suffer(node: Node, victim: Victim, tos: int, what: str, sound: bool = True) -> None:
    with victim.expecting("recv_protocol_error", 1, what):
        rogue.expect_connection(node, tos)
        if sound:
            traffic.receive_one(victim.link, SOUND)
        node.sync()
        # The rogue has seen the connection go.
        node.hear()
    node.tell()


def commit(node: Node, peer: Rogue, offence: list[bytes]) -> None:
    with peer:
        node.sync()
        for frame in offence:
            peer.send(frame)
        peer.wait_until_dropped()
    node.sync()


@case(native, debug=True, seconds=60)
def bad_frames(node: Node) -> None:
    rogue.take_over(node)
    victim = Victim(node) if node.first else None
    node.sync()
    for tos, (what, offence) in enumerate(OFFENCES.items()):
        if victim:
            suffer(node, victim, tos, what)
            continue
        peer = Rogue.connected(node, tos)
        peer.greet(grant=8)
        peer.spend(header() + record(SEQUENCE, SOUND))
        commit(node, peer, offence)
    for tos, (what, frame) in enumerate(FIRST_FRAMES.items(), len(OFFENCES)):
        if victim:
            suffer(node, victim, tos, what, sound=False)
        else:
            commit(node, Rogue.connected(node, tos), [frame])


@case(native, rxe, debug=True, seconds=60)
def bad_classic_frames(node: Node) -> None:
    rogue.take_over(node)
    victim = Victim(node) if node.first else None
    node.sync()
    for tos, (what, offence) in enumerate(CLASSIC_OFFENCES.items()):
        if victim:
            suffer(node, victim, tos, what)
            continue
        peer = Rogue.connected(node, tos, native=False)
        peer.send(classic(SEQUENCE, SOUND))
        commit(node, peer, offence)
    if victim:
        check.equal(info.counters()["recv_drop_bad_checksum"], 1, "recv_drop_bad_checksum")


@case(native, debug=True)
def sends_without_credit(node: Node) -> None:
    """The greeting takes guest 1's only credit, so it can never grant more."""
    rogue.take_over(node)
    victim = Victim(node) if node.first else None
    node.sync()
    if victim:
        suffer(node, victim, 0, "a frame without a credit")
        return
    peer = Rogue.connected(node, 0)
    peer.greet(grant=1)
    while peer.credits > 1:
        peer.spend(header())
    peer.spend(header() + record(SEQUENCE, SOUND))
    commit(node, peer, [header() + record(NEXT, b"unpaid")])


def bad_hellos(node: Node) -> dict[str, bytes]:
    source, destination = node.host, node.peer_host
    hellos = {
        "no private data": b"",
        "half a request": frames.hello(source, destination, 0)[:6],
        "another sender": frames.hello(lab.ABSENT, destination, 0),
        "another receiver": frames.hello(source, lab.ABSENT, 0),
        "an unknown version": frames.hello(source, destination, 0, version=(9, 0)),
    }
    if siw(node.config):
        hellos["no credits on iWARP"] = frames.hello(source, destination, 0, native=False)
    return hellos


@case(native, debug=True)
def bad_requests(node: Node) -> None:
    rogue.take_over(node)
    victim = Victim(node) if node.first else None
    for what, hello in bad_hellos(node).items():
        if victim:
            with victim.expecting("ib_connect_refused", 0, what):
                node.sync()
                node.hear()
            continue
        node.sync()
        check.that(not rogue.request(node, hello), f"a request with {what} is rejected")
        node.tell()
    if victim:
        check.equal(info.connections_between(node.host, node.peer_host), [], "connections kept")


@case(native, debug=True)
def ignores_congestion(node: Node) -> None:
    limit, overflow, size = 16 * KIB, 128 * KIB, 8 * KIB
    rogue.take_over(node)
    if node.first:
        sysctl.put("ib/max_recv_allocation", overflow // abi.PAGE)
        victim = Victim(node, rcvbuf=limit)
        with victim.expecting("recv_overrun", 1, "the overrun"):
            node.tell()
            rogue.expect_connection(node, 0)
            node.hear()
            victim.expect_bystander_served()
            kept = 0
            while sockets.has_message(victim.link.sock):
                traffic.receive_one(victim.link, traffic.payload(kept, size))
                kept += 1
        check.that(limit < kept * size <= 2 * limit + overflow, f"{kept} messages is within bounds")
        return
    node.hear()
    with Rogue.connected(node, 0) as peer:
        peer.greet(grant=8)
        sent = owed = 0
        while not peer.endpoint.has_ended():
            owed += peer.try_receive() is not None
            if peer.credits:
                peer.spend(
                    header(grant=owed) + record(SEQUENCE + sent, traffic.payload(sent, size))
                )
                sent, owed = sent + 1, 0
    node.tell()


@case(native, debug=True, seconds=60)
def accepts_and_fails_at_once(node: Node) -> None:
    """Attempts come ever more slowly, the log stays quiet, and the message waits."""
    first_delay_ms, failures = 40, 6
    rogue.take_over(node)
    if not node.first:
        with rogue.listen(node) as listener:
            node.tell()
            for attempt in range(failures):
                unusable = frames.hello(node.host, node.peer_host, 0, version=(2, 0))
                with Rogue.accepted(node, listener, unusable if attempt % 2 else b"") as peer:
                    if attempt % 2:
                        peer.wait_until_dropped()
                    else:
                        peer.expect_greeting()
            with Rogue.accepted(node, listener) as peer:
                peer.expect_greeting()
                peer.spend(greeting(8))
                check.wait_until(lambda: peer.receive().endswith(SOUND))
                node.sync()
        return
    sysctl.put("reconnect_min_delay_ms", first_delay_ms)
    path, log = (node.host, node.peer_host, 0), KernelLog()
    node.hear()
    with Trace("state") as trace:
        node.bind().sendto(SOUND, (node.peer_host, ROGUE_PORT))
        node.hear()
        events = trace.events(path)
    pauses = [b.time - a.time for a, b in pairwise(events) if a.fields["phase"] == "Down"]
    lines = log.lines_with(node.peer_host)
    node.tell()
    check.equal(len(pauses), failures, "attempts that failed")
    for n, pause in enumerate(pauses):
        ceiling = min(first_delay_ms << n, sysctl.get("reconnect_max_delay_ms")) / 1000
        # At least half the ceiling, to within the module's clock of milliseconds.
        check.that(pause > ceiling / 2 - 0.005, f"pause {n} backs off, unlike {pause:.3f} s")
    check.equal(len(lines), 1, f"lines logged, {lines}")
    timing.report(f"pauses between {failures + 1} attempts", sum(pauses))
