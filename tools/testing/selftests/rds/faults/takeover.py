# SPDX-License-Identifier: GPL-2.0
"""An ordinary process cannot take over its node's connections by asking for them itself."""

import socket
import time
from contextlib import ExitStack

from faults import connections, fabric, frames, rogue
from faults.rogue import Rogue
from faults.trace import Trace
from lib import check, info, lab, module, require, sysctl, traffic
from lib.case import case
from lib.config import native, rxe, siw, with_rust
from lib.node import Node

# As a peer does, it goes on asking.
RETRY_SECONDS = 0.2


def expect_rejection(node: Node, host: str, tos: int) -> int:
    """Asks in each mode that the fabric has. Returns how many requests that took."""
    require.that(node.config.provider in ("rxe", "siw"), "rxe or siw, for the peer in user space")
    modes = (True, False) if rxe(node.config) else (True,)
    for mode in modes:
        with lab.unprivileged():
            hello = frames.hello(node.host, host, tos, native=mode)
            accepted = fabric.connect(node.host, host, frames.PORT, hello)
        check.that(not accepted, "the request of an ordinary process is rejected")
    return len(modes)


def be_asked(node: Node, tos: int) -> None:
    """The guest that does not act asks for the connection with this TOS."""
    if node.acts:
        counters = info.Counters()
        node.tell()
        counters.wait_for("ib_connect_unproven", node.hear())
    else:
        node.hear()
        node.tell(expect_rejection(node, node.peer_host, tos))


@case(with_rust, debug=True)
def live_link_is_kept(node: Node) -> None:
    link = traffic.establish(node, *node.fresh_links(1))
    if not node.acts:
        be_asked(node, link.path[2])
        traffic.establish(node, link)
        return
    with Trace("state") as trace:
        be_asked(node, link.path[2])
        traffic.establish(node, link)
        check.equal(trace.events(link.path), [], "changes of the connection's state")


@case(with_rust, debug=True)
def link_that_is_down_goes_to_the_module(node: Node) -> None:
    """The connection is new, so only connecting can show that the peer has a module."""
    (link,) = node.fresh_links(1)
    be_asked(node, link.path[2])
    if node.acts:
        connections.wait_for_phase(link.path, "Up")
    node.sync()
    traffic.establish(node, link)


@case(native, siw)
def failing_to_connect_back_proves_nothing(node: Node) -> None:
    """TCP sockets hold the three source ports of the connection, as those of its last links can."""
    (link,) = node.fresh_links(1)
    tos = link.path[2]
    with ExitStack() as held:
        for port in range(256 + tos, 1024, 256) if node.acts else ():
            held.enter_context(socket.create_server((node.host, port)))
        be_asked(node, tos)
    node.sync()
    traffic.establish(node, link)


@case(native)
def link_of_a_known_peer_is_kept_for_it(node: Node) -> None:
    """The peer's module is away, so that the connection stays down."""
    module.require_reloadable()
    link = traffic.establish(node, *node.fresh_links(1))
    path = link.path
    if node.acts:
        check.wait_until(lambda: connections.phases()[path] != "Up")
    else:
        node.close_sockets()
        module.unload()
    for _ in range(2):
        be_asked(node, path[2])


@case(native, local=True)
def own_address_is_never_given_away(node: Node) -> None:
    sock = node.bind()
    traffic.ping(sock, node.host)
    for tos in (0, info.unused_tos(node.host, node.host)[0]):
        expect_rejection(node, node.host, tos)
    traffic.ping(sock, node.host)


@case(native)
def dead_link_is_replaced_in_the_end(node: Node) -> None:
    """A peer with no privileged port, such as an earlier release, forgets a link without a word."""
    rogue.take_over(node)
    if node.first:
        sysctl.put("peer_timeout_ms", 1000)
        sock = node.bind(port=frames.VICTIM_PORT)
        node.tell()
        for _ in range(2):
            rogue.expect_connection(node, 0)
        check.equal(sock.recv(100), b"over the new link")
        node.tell()
        return
    hello = frames.hello(node.host, node.peer_host, 0)
    node.hear()
    with lab.unprivileged(), Rogue.connected(node, 0) as forgotten:
        forgotten.greet(grant=8)
        check.that(not rogue.request(node, hello), "the first request is rejected")
        while not (endpoint := rogue.request(node, hello)):
            time.sleep(RETRY_SECONDS)
        node.sync()
        with Rogue(endpoint) as peer:
            peer.greet(grant=8)
            peer.spend(frames.header() + frames.record(1, b"over the new link"))
            node.hear()
