# SPDX-License-Identifier: GPL-2.0
"""Holds one of guest 1's connections in each state of connecting and accepting, all at once."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from faults import connections, frames, rogue
from faults.connections import Path
from faults.rogue import Rogue
from lib import lab, sockets
from lib.node import Node

# Its link-layer address is known, but belongs to nobody.
DEAF = "192.0.2.253"
_ACCEPTED, _ESTABLISHED = 1, 2


class Held(NamedTuple):
    path: Path
    phase: str


def send_on(node: Node, path: Path) -> None:
    sock = node.bind(path[0])
    sockets.set_tos(sock, path[2])
    sock.sendto(b"never acknowledged", (path[1], frames.ROGUE_PORT))


def hold(node: Node) -> dict[str, Held]:
    """Guest 1's half. Returns the states that last until a time-out, which the caller has set."""
    held = {
        "greeting unanswered": Held((node.host, node.peer_host, 0), "Opening"),
        "accepted": Held((node.host, node.peer_host, _ACCEPTED), "Opening"),
        "established": Held((node.host, node.peer_host, _ESTABLISHED), "Up"),
    }
    lab.run(f"ip neigh replace {DEAF} lladdr 02:00:00:00:00:fd dev {lab.setting('NETDEV')}")
    node.sync()
    send_on(node, held["greeting unanswered"].path)
    connections.wait_for_phase(*held["greeting unanswered"])
    rogue.expect_connection(node, _ACCEPTED)
    rogue.expect_connection(node, _ESTABLISHED)
    connections.wait_for_phase(*held["established"])
    send_on(node, held["established"].path)
    # These cannot be held, since each try is soon given up. The next follows at once.
    for peer, phase in ((DEAF, "Connecting"), (lab.ABSENT, "Resolving")):
        send_on(node, (node.host, peer, 0))
        connections.wait_for_phase((node.host, peer, 0), phase)
    return held


@contextmanager
def holding(node: Node) -> Iterator[list[Rogue]]:
    """Guest 2's half: its ends of the three links."""
    with ExitStack() as stack:
        with rogue.listen(node) as listener:
            node.sync()
            peers = [stack.enter_context(Rogue.accepted(node, listener))]
        for tos in (_ACCEPTED, _ESTABLISHED):
            peers.append(stack.enter_context(Rogue.connected(node, tos)))
        peers[-1].greet(grant=8)
        yield peers
