# SPDX-License-Identifier: GPL-2.0
"""A link that makes progress is not dropped, however long a message takes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from conformance.pins import balanced
from faults.trace import Trace
from lib import abi, check, info, rdma, require, sysctl, traffic, wire
from lib.case import case
from lib.config import against_c, native, tcp, two_kernels
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

# Well above the time that 128 KiB takes. netem holds back as much as TCP gives it in one piece.
TIMEOUT_MS = 1100
_SLOW_START_AFTER_IDLE = "/proc/sys/net/ipv4/tcp_slow_start_after_idle"


@contextmanager
def crawling(node: Node, kilobits: int, at_full_speed: Sequence[int] = ()) -> Iterator[Link]:
    """A link on which what the first node sends is slow, and which has to outlast the block."""
    sysctl.put("peer_timeout_ms", TIMEOUT_MS)
    link = traffic.establish(node, node.fresh_links(1)[0])
    traffic.one_way(node, link, at_full_speed, node.first)
    with Trace("state") as trace:
        with wire.paced(kilobits) if node.first else nullcontext():
            yield link
            traffic.round_trip(link, asking=node.first)
        endings = [event.fields["detail"] for event in trace.events(link.path)]
    check.equal(endings, [], "changes of the link")


@case(native, two_kernels)
def long_message(node: Node) -> None:
    """Half of the window, once that has grown, takes longer than the timeout."""
    message = traffic.payload(0, abi.MIB)
    with crawling(node, kilobits=1800) as link:
        (traffic.send_one if node.first else traffic.receive_one)(link, message)


@case(native, two_kernels, tcp)
def long_message_in_a_deep_queue(node: Node) -> None:
    """TCP's window has grown, so its acknowledgements of the peer's answers wait for seconds behind
    the message. The peer's TCP then stops sending those answers."""
    message = traffic.payload(0, abi.MIB)
    require.network_change("keep TCP's window open")
    with (
        sysctl.changed(_SLOW_START_AFTER_IDLE, 0),
        crawling(node, kilobits=2400, at_full_speed=[abi.MIB] * 16) as link,
    ):
        (traffic.send_one if node.first else traffic.receive_one)(link, message)


@case(against_c)
def long_message_from_a_c_peer(node: Node) -> None:
    """Its fragments cause no interrupt, and the acknowledgement of a message waits behind them."""
    if node.acts:
        sysctl.put("peer_timeout_ms", TIMEOUT_MS)
    link, message = node.fresh_links(1)[0], traffic.payload(0, abi.MIB)
    traffic.round_trip(link, asking=not node.acts)
    counters = info.Counters()
    if node.acts:
        node.tell()
        traffic.send_one(link, b"meanwhile")
        traffic.receive_one(link, message)
        check.equal(counters["conn_reset"], 0, "conn_reset")
        node.tell()
    else:
        with wire.paced(2400):
            node.hear()
            traffic.send_one(link, message)
            traffic.receive_one(link, b"meanwhile")
            node.hear()


@case(native, two_kernels)
@balanced
def long_write(node: Node) -> None:
    """It takes twice the timeout, and meanwhile its target waits for an acknowledgement."""
    buffer, written = Buffer(abi.MIB, int(node.first)), rdma.pattern_of(abi.MIB, 1)
    with crawling(node, kilobits=3600) as link:
        if node.first:
            Transfer(rdma.take_offer(link), [buffer.span()], abi.RDMA_WRITE).send(link, b"done")
            traffic.receive_one(link, b"meanwhile")
        else:
            rdma.offer(link, buffer.span())
            check.wait_until(lambda: buffer.memory[: abi.PAGE] == written[: abi.PAGE])
            traffic.send_one(link, b"meanwhile")
            traffic.receive_one(link, b"done")
    buffer.expect(written)


@case(native, two_kernels)
@balanced
def long_read(node: Node) -> None:
    """It takes twice the timeout."""
    buffer = Buffer(abi.MIB, int(node.first))
    with crawling(node, kilobits=3600) as link:
        if node.first:
            rdma.offer(link, buffer.span())
            traffic.receive_one(link, b"done")
        else:
            Transfer(rdma.take_offer(link), [buffer.span()], abi.RDMA_READ).send(link, b"done")
    buffer.expect(rdma.pattern_of(abi.MIB, 1))
