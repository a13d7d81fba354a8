# SPDX-License-Identifier: GPL-2.0
"""What sendmsg accepted is delivered after its socket has gone, unless the program drops it."""

from collections.abc import Callable
from functools import partial

from conformance.namespaces import HOSTS, bind_in, delete_devices, join, namespaces
from conformance.pins import balanced
from lib import check, congestion, info, lab, module, orphans, rdma, sockets, traffic, wire
from lib.abi import KIB
from lib.case import case
from lib.child import Child
from lib.config import native, rxe, with_rust
from lib.lab import LOOPBACK
from lib.node import Link, Node

SIZES = [0, 100, 40000] + [200] * 300
# A stream has one more message, which ends it.
MESSAGES = len(SIZES) + 1


def send_and_close(link: Link, sizes: list[int] = SIZES) -> None:
    traffic.send(link, sizes)
    link.sock.close()


@case(native, local=True, debug=True)
def to_the_same_node(node: Node) -> None:
    """The TOS is unused, so that there is no connection yet."""
    for host in (LOOPBACK, node.host):
        near, far = node.local_links(host)
        if host != LOOPBACK:
            sockets.set_tos(near.sock, info.unused_tos(host, host)[0])
        send_and_close(near, [8])
        traffic.receive(far, [8])


def leave_early(node: Node, leave: Callable[[Link], None]) -> None:
    """The wire is cut until the sender has gone, so the connection has never had a link."""
    (link,) = node.fresh_links(1)
    if node.acts:
        name = link.sock.getsockname()
        with wire.cut():
            leave(link)
        check.wait_until(lambda: name not in orphans.listed())
    else:
        traffic.receive(link, SIZES)


@case(with_rust, debug=True)
def before_the_first_connect(node: Node) -> None:
    leave_early(node, send_and_close)


@case(with_rust)
def after_exit(node: Node) -> None:
    def leave(link: Link) -> None:
        Child(link.sock, partial(traffic.send, link, SIZES), then=lambda: None).wait()

    leave_early(node, leave)


@case(with_rust)
def after_a_kill(node: Node) -> None:
    leave_early(node, lambda link: Child(link.sock, partial(traffic.send, link, SIZES)).kill())


@case(with_rust)
def small_messages_on_an_idle_link(node: Node) -> None:
    sizes = [16] * 500
    for delay_ms in (0, 20):
        link = traffic.establish(node, node.link())
        with wire.delayed(delay_ms):
            (send_and_close if node.acts else traffic.receive)(link, sizes)
            node.sync()


@case(with_rust, debug=True)
def through_a_reset(node: Node) -> None:
    """close returns though nothing can be acknowledged."""
    link = traffic.establish(node, *node.fresh_links(1))
    if not node.acts:
        traffic.receive(link, SIZES)
        return
    path, counters = link.path, info.Counters()
    with wire.cut():
        send_and_close(link)
        module.reset(*path)
        counters.wait_for("ib_drain")
    check.that(counters["send_orphaned"] >= MESSAGES, "send_orphaned counts the messages")


@case(with_rust)
def after_the_time_of_linger(node: Node) -> None:
    link = traffic.establish(node, node.link())
    if node.acts:
        sockets.set_linger(link.sock, 1)
        with wire.cut():
            send_and_close(link)
    else:
        traffic.receive(link, SIZES)


@case(with_rust)
def past_a_congested_port(node: Node) -> None:
    """The port is read only once it is congested and the sender has gone."""
    link, counters = node.link(rcvbuf=congestion.LIMIT), info.Counters()
    traffic.establish(node, link)
    if node.acts:
        with wire.cut():
            send_and_close(link)
        node.tell()
        return
    node.hear()
    counters.wait_for("cong_update_queued")
    traffic.receive(link, SIZES)


@case(with_rust, debug=True)
@balanced
def with_the_offer_of_a_region(node: Node) -> None:
    """The region goes with the socket, but the message may hold more than the offer."""
    (link,) = node.fresh_links(1)
    if node.acts:
        buffer = rdma.Buffer(KIB)
        with wire.cut():
            cookie = rdma.offer(link, buffer.span())
            link.sock.close()
        node.tell(cookie)
    else:
        check.equal(rdma.take_offer(link), node.hear(), "cookie")


@case(native, debug=True)
def dropped_on_request(node: Node) -> None:
    def cancel_and_close(link: Link) -> None:
        sockets.cancel(link.sock, link.peer)
        link.sock.close()

    for drop in (lambda link: sockets.abort(link.sock), cancel_and_close):
        link, other = node.fresh_links(2)
        if node.first:
            counters = info.Counters()
            with wire.cut():
                traffic.send(link, [100] * 3)
                drop(link)
            check.equal(counters["send_orphaned"], 0, "send_orphaned")
        traffic.establish(node, other)
        check.that(node.first or not sockets.has_message(link.sock), "nothing arrives")


@case(native, rxe, local=True, debug=True, seconds=60)
def from_a_namespace_without_sockets(node: Node) -> None:
    """Its wire is cut for longer than links outlast the last socket."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        with spaces[0]:
            lab.run("tc qdisc add dev v0 root netem limit 100000 loss 100%")
        near, far = (bind_in(node, *place) for place in zip(spaces, HOSTS, strict=True))
        name, sizes = near.getsockname(), [0, 100, 40000]
        send_and_close(Link(near, far.getsockname()), sizes)
        start = orphans.listed()[name].expires_ms
        check.wait_until(lambda: orphans.listed()[name].expires_ms < start - 1500)
        with spaces[0]:
            lab.run("tc qdisc change dev v0 root netem limit 100000 loss 0%")
        traffic.receive(Link(far, name), sizes)
        check.wait_until(lambda: name not in orphans.listed())
        delete_devices(spaces)
