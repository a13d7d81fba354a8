# SPDX-License-Identifier: GPL-2.0
"""Transfers that are accepted and then fail: one status each, and the owner's memory unharmed."""

from conformance import differences
from conformance.pins import balanced, wait_until_unpinned
from lib import abi, check, device, info, memory, rdma, sockets, traffic
from lib.abi import PAGE, RDMA_FENCE, RDMA_NOTIFY_ME, RDMA_READ, RDMA_WRITE
from lib.case import case
from lib.config import native, with_rust
from lib.lab import ABSENT
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

OWNER, INITIATOR = 1, 2
TOKEN = 7
READ = RDMA_READ | RDMA_FENCE


def own_buffer(node: Node, size: int) -> Buffer:
    return Buffer(size, INITIATOR if node.first else OWNER)


def expect_refusal(node: Node, link: Link) -> None:
    if native(node.config):
        rdma.expect_status(link.sock, TOKEN, abi.STATUS_REMOTE_ERROR)
        return
    # With C, the link's end decides. The owner's disconnect can overtake its refusal.
    ((token, status),) = rdma.statuses(link.sock)
    check.equal(token, TOKEN, "token")
    check.that(status in (abi.STATUS_REMOTE_ERROR, abi.STATUS_DROPPED), f"{status} is a failure")


def free_once_refused(node: Node, link: Link, cookie: int) -> None:
    """C cannot finish dropping a connection, and so not return, while a region is registered."""

    def dropped() -> bool:
        return not any(c.up for c in info.connections_between(*link.hosts))

    check.wait_until(lambda: dropped() or node.peer_has_spoken())
    rdma.free_mr(link.sock, cookie, abi.RDMA_INVALIDATE)


def expect_recovery(node: Node, link: Link, buffer: Buffer) -> None:
    """The connection returns, without the failed transfer's message or a second status."""
    node.sync()
    traffic.establish(node, link)
    check.that(not sockets.has_message(link.sock), "nothing more arrives")
    buffer.expect(rdma.pattern_of(buffer.size, INITIATOR if node.first else OWNER))


def use_stale_cookie(node: Node, flags: int, recverr: bool = False) -> None:
    link, buffer = traffic.establish(node, node.fresh_link()), own_buffer(node, PAGE)
    link.sock.setsockopt(abi.SOL_RDS, abi.RDS_RECVERR, recverr)
    level = memory.pinned_pages()
    cookie = rdma.take_offer(link) if node.first else rdma.offer(link, buffer.span())
    # The reply acknowledges the offer, which holds the region until then.
    traffic.establish(node, link)
    if not node.first:
        rdma.free_mr(link.sock, cookie, abi.RDMA_INVALIDATE)
        if differences.USABLE_JUST_AFTER_FREE.here:
            wait_until_unpinned(node, level)
    node.sync()
    if node.first:
        Transfer(cookie, [buffer.span()], flags, TOKEN).send(link, b"never delivered")
        expect_refusal(node, link)
    expect_recovery(node, link, buffer)


@case(debug=True)
@balanced
def write_with_a_stale_cookie(node: Node) -> None:
    use_stale_cookie(node, RDMA_WRITE | RDMA_NOTIFY_ME)


@case()
@balanced
def read_with_a_stale_cookie(node: Node) -> None:
    use_stale_cookie(node, READ | RDMA_NOTIFY_ME)


@case()
@balanced
def recverr_reports_a_failure_unasked(node: Node) -> None:
    use_stale_cookie(node, RDMA_WRITE, recverr=True)


def write_beside_region(node: Node, offset: int, allowed: bool) -> None:
    """The region is bytes 1000 to 2000 of the first of two pages."""
    link, buffer = traffic.establish(node, node.fresh_link()), own_buffer(node, 2 * PAGE)
    cookie = rdma.take_offer(link) if node.first else rdma.offer(link, buffer.span(1000, 1000))
    traffic.establish(node, link)
    if node.first:
        flags, remote = RDMA_WRITE | RDMA_NOTIFY_ME, (offset % 2**64, 8)
        Transfer(cookie, [buffer.span(0, 8)], flags, TOKEN, remote).send(link, b"wrote")
    if allowed and node.first:
        rdma.expect_status(link.sock, TOKEN)
    elif allowed:
        traffic.receive_one(link, b"wrote")
    elif node.first:
        expect_refusal(node, link)
        expect_recovery(node, link, buffer)
    else:
        free_once_refused(node, link, cookie)
        expect_recovery(node, link, buffer)


@case()
@balanced
def write_past_the_last_page(node: Node) -> None:
    write_beside_region(node, PAGE, allowed=False)


@case(seconds=60)
@balanced
def write_beside_the_registered_bytes(node: Node) -> None:
    exposed = differences.EXPOSES_WHOLE_PAGES.on(node.config.modules[1])
    for offset in (993, -1):
        write_beside_region(node, offset, allowed=bool(exposed))


@case(local=True, debug=True)
@balanced
def cancelled_before_it_is_sent(node: Node) -> None:
    link, buffer = Link(node.bind(), (ABSENT, 4000)), Buffer(PAGE)
    for token, flags in enumerate((RDMA_WRITE | RDMA_NOTIFY_ME, RDMA_WRITE, READ | RDMA_NOTIFY_ME)):
        Transfer(1, [buffer.span()], flags, token).send(link)
    sockets.cancel(link.sock, link.peer)
    check.equal(rdma.statuses(link.sock, 2), [(0, abi.STATUS_CANCELED), (2, abi.STATUS_CANCELED)])


@case(with_rust, debug=True, seconds=90)
@balanced
def device_goes_under_a_live_region(node: Node) -> None:
    link, buffer = traffic.establish(node, node.link()), Buffer(16 * PAGE)
    if node.acts:
        rdma.offer(link, buffer.span())
        node.hear()
        device.remove()
        device.add()
    else:
        rdma.take_offer(link)
        node.tell()
    node.sync()
    traffic.establish(node, link)
    if node.acts:
        rdma.offer(link, buffer.span())
    else:
        Transfer(rdma.take_offer(link), [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME).send(link)
        rdma.expect_status(link.sock, 0)
