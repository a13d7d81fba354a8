# SPDX-License-Identifier: GPL-2.0
"""Each end names the first cause of a drop, in words, in its log and in its report."""

import re
from collections.abc import Callable
from errno import ENOMEM

from conformance.pins import balanced
from faults import connections, injection
from faults.connections import Path
from faults.kernel_log import KernelLog
from lib import abi, addresses, check, device, lab, module, rdma, sockets, sysctl, traffic, wire
from lib.case import case
from lib.config import against_c, any_fabric, native, rxe, two_kernels
from lib.config import rdma as over_rdma
from lib.node import Link, Node

USED = "the peer used a cookie that is stale or does not allow the access"
REFUSED = "the peer refused a cookie that is stale or does not allow the access"
# rdma_cm takes an IPv4 address that has no route to be on the link.
UNROUTED = "2001:db8:ffff::1"


def expect_drop(path: Path, cause: str) -> None:
    """The peer's word comes with the next link, and is taken in a moment later."""
    check.wait_until(lambda: cause in connections.causes(path, "dropped"))


def first_failure(path: Path) -> str:
    check.wait_until(lambda: connections.causes(path, "failed"))
    return connections.causes(path, "failed")[-1]


@case(native, debug=True)
def reset_of_an_idle_link(node: Node) -> None:
    """No message calls for another link."""
    link = traffic.establish(node, node.fresh_link())
    check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
    node.sync()
    if node.first:
        module.reset(*link.hosts)
    expect_drop(link.path, "reset on request" if node.first else "the peer was reset on request")
    node.sync()
    check.equal(len(connections.causes(link.path, "dropped")), 1, "drops")
    check.that(not sockets.has_message(link.sock), "no socket hears of it")


def misuse(node: Node, flags: int, offset: int, spoil: Callable[[Link, int], None]) -> Link:
    """Guest 1 uses a region of guest 2 that `spoil` has had."""
    link, buffer = traffic.establish(node, node.fresh_link()), rdma.Buffer(abi.PAGE)
    if node.first:
        cookie = rdma.take_offer(link)
        node.hear()
        remote = offset, abi.PAGE
        rdma.Transfer(cookie, [buffer.span()], flags | abi.RDMA_NOTIFY_ME, 7, remote).send(link)
        rdma.expect_status(link.sock, 7, abi.STATUS_REMOTE_ERROR)
    else:
        spoil(link, rdma.offer(link, buffer.span()))
        node.tell()
    node.sync()
    expect_drop(link.path, REFUSED if node.first else USED)
    return link


def free(link: Link, cookie: int) -> None:
    rdma.free_mr(link.sock, cookie)


@case(native, over_rdma, debug=True)
@balanced
def bad_cookie_of_each_kind(node: Node) -> None:
    """rxe tells both ends. siw tells the owner of a bad range, and often neither."""
    misuse(node, abi.RDMA_WRITE, 0, free)
    misuse(node, abi.RDMA_READ, 0, free)
    misuse(node, abi.RDMA_WRITE, 1, lambda *_: None)


@case(native, over_rdma, two_kernels)
@balanced
def stale_cookie_is_in_both_logs(node: Node) -> None:
    # The connections of earlier cases would use the log's allowance up.
    module.restart_both(node)
    log = KernelLog()
    link = misuse(node, abi.RDMA_WRITE, 0, free)
    cause = REFUSED if node.first else USED
    check.wait_until(
        lambda: any(cause in line for line in log.lines_with(connections.name(link.path)))
    )


@case(native, any_fabric, over_rdma, two_kernels)
def removal_of_the_peers_device(node: Node) -> None:
    """Failed attempts do not push the drop out of the report."""
    link = traffic.establish(node, node.link())
    if node.first:
        device.remove()
        link.sock.sendto(b"", (node.peer_host, 9))
        check.wait_until(lambda: "ENODEV" in "".join(connections.causes(link.path, "failed")[2:]))
        device.add()
    node.sync()
    traffic.establish(node, link)
    expect_drop(
        link.path, "the device was removed" if node.first else "the peer's device was removed"
    )


@case(native)
def silence_in_one_direction(node: Node) -> None:
    """Guest 2 has nothing to send, and so notices nothing."""
    if node.first:
        sysctl.put("peer_timeout_ms", 500)
    link = traffic.establish(node, node.fresh_link())
    check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
    node.sync()
    if node.first:
        with wire.cut():
            traffic.send_one(link, b"late")
            expect_drop(link.path, "the peer is silent")
    else:
        traffic.receive_one(link, b"late")
        expect_drop(link.path, "the peer heard nothing from this node")


@case(against_c, rxe)
@balanced
def stale_cookie_of_a_c_peer(node: Node) -> None:
    """The peer sends no notice, so the owner has only its device's word."""
    link, buffer = traffic.establish(node, node.fresh_link()), rdma.Buffer(abi.PAGE)
    if node.rust:
        free(link, rdma.offer(link, buffer.span()))
        node.tell()
        expect_drop(link.path, USED)
    else:
        cookie = rdma.take_offer(link)
        node.hear()
        rdma.Transfer(cookie, [buffer.span()], abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME).send(link)
        rdma.statuses(link.sock)


@case(native, local=True)
def missing_route_and_missing_host(node: Node) -> None:
    host = addresses.ipv6()
    node.bind(host).sendto(b"", (UNROUTED, 4000))
    cause = first_failure((host, UNROUTED, 0))
    check.that(cause.endswith("there is no route to the peer's network (ENETUNREACH)"), cause)
    node.bind().sendto(b"", (lab.ABSENT, 4000))
    cause = first_failure((node.host, lab.ABSENT, 0))
    check.that(not re.search(r"\d", cause), f"{cause!r} has no bare number")


@case(native, two_kernels)
def peer_that_does_not_listen(node: Node) -> None:
    link = node.fresh_link()
    if not node.first:
        node.close_sockets()
        module.unload()
    node.sync()
    if node.first:
        traffic.send_one(link, b"")
        cause = first_failure(link.path)
        check.that("nothing listens" in cause, cause)


@case(native, over_rdma, injection.available, debug=True)
def peer_that_cannot_accept(node: Node) -> None:
    module.restart_both(node)
    link = node.link()
    if node.first:
        node.hear()
        traffic.send_one(link, b"")
        expected = "the peer could not make its end of the link, and its log says why"
        check.equal(first_failure(link.path), expected)
        node.tell()
        return
    with injection.failing_verb("create_qp", ENOMEM, times=-1):
        node.tell()
        check.equal(first_failure(link.path), "cannot accept: out of memory (ENOMEM)")
        node.hear()
    traffic.receive_one(link, b"")
