# SPDX-License-Identifier: GPL-2.0
"""The guests' half of the lab's full_released_peer.py.

Guest 2 runs the released module, whose file is the argument. Guest 1 keeps this checkout's.
"""

import select
import socket
import sys
from collections.abc import Callable
from errno import ECONNABORTED, EREMOTEIO
from functools import partial

from lib import abi, check, info, lab, module, paths, rdma, sockets, traffic
from lib.abi import KIB
from lib.case import Body, Case
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer
from lib.runner import Runner

SIZES = [0, 1, 4 * KIB, 16 * KIB + 1, 100 * KIB, *traffic.mixed_sizes(20, 32 * KIB)]
REGION = 40 * KIB
READ = abi.RDMA_READ | abi.RDMA_FENCE
BURST = [16] * 500
TOKEN = 7
SECONDS = 90


def load_release() -> None:
    lab.run(f"insmod {sys.argv[1]}")


def restart_guest_2(node: Node, load: Callable[[], None]) -> None:
    """Guest 1 keeps its connections, and what it has learned about guest 2."""
    node.finish()
    if not node.first:
        module.unload()
        load()
    node.sync()


def transfer_both_ways(node: Node, link: Link) -> None:
    for owning in (node.first, not node.first):
        buffer = Buffer(REGION, 1 if owning else 0)
        if owning:
            cookie = rdma.offer(link, buffer.span())
            traffic.receive_one(link, b"read")
            traffic.receive_one(link, b"wrote")
            buffer.expect(rdma.pattern_of(REGION, 2), "the region after a write")
            rdma.free_mr(link.sock, cookie)
        else:
            cookie = rdma.take_offer(link)
            Transfer(cookie, [buffer.span()], READ | abi.RDMA_NOTIFY_ME, 1).send(link, b"read")
            rdma.expect_status(link.sock, 1)
            buffer.expect(rdma.pattern_of(REGION, 1), "the buffer after a read")
            buffer.memory[:] = rdma.pattern_of(REGION, 2)
            flags = abi.RDMA_WRITE | abi.RDMA_NOTIFY_ME
            Transfer(cookie, [buffer.span()], flags, 2).send(link, b"wrote")
            rdma.expect_status(link.sock, 2)
        node.sync()


def use_a_bad_cookie(node: Node, link: Link, using: bool, flags: int) -> None:
    """The owner ends the link, and the release has no way to say why if that overtakes the NAK."""
    buffer = Buffer(abi.PAGE, int(using))
    if using:
        cookie = rdma.take_offer(link)
        node.hear()
        Transfer(cookie, [buffer.span()], flags, TOKEN).send(link, b"never delivered")
        if flags & abi.RDMA_NOTIFY_ME:
            ((token, status),) = rdma.statuses(link.sock)
            check.equal(token, TOKEN, "token")
            check.that(status in (abi.STATUS_REMOTE_ERROR, abi.STATUS_DROPPED), f"{status} fails")
        else:
            sockets.wait_for(link.sock, select.POLLERR)
            error = link.sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            check.that(error in (EREMOTEIO, ECONNABORTED), f"{error} is the error of a transfer")
        traffic.round_trip(link, asking=True)
    else:
        cookie = rdma.offer(link, buffer.span())
        # The offer holds the region until it is acknowledged.
        check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
        rdma.free_mr(link.sock, cookie, abi.RDMA_INVALIDATE)
        node.tell()
        traffic.round_trip(link, asking=False)
    buffer.expect(rdma.pattern_of(abi.PAGE, int(using)), "memory after a refused transfer")
    node.sync()


def send_and_close(node: Node, link: Link) -> None:
    """Only guest 1's module keeps the messages of a closed socket."""
    if node.first:
        with node.bind(link.hosts[0]) as sock:
            node.tell(sock.getsockname())
            traffic.send(Link(sock, link.peer), BURST)
    else:
        traffic.receive(Link(link.sock, node.hear()), BURST)
    node.sync()


def use_everything(node: Node, link: Link) -> None:
    traffic.both_ways(node, link, SIZES)
    transfer_both_ways(node, link)
    send_and_close(node, link)
    for using in (node.first, not node.first):
        for kind in (READ, abi.RDMA_WRITE):
            use_a_bad_cookie(node, link, using, kind | abi.RDMA_NOTIFY_ME)
    use_a_bad_cookie(node, link, node.first, abi.RDMA_WRITE)
    transfer_both_ways(node, link)


def reset_in_mid_stream(node: Node, link: Link, resetting: bool) -> None:
    counters = info.Counters()

    def reset(index: int) -> None:
        if resetting and index == 2:
            module.reset(*link.hosts)

    traffic.both_ways(node, link, SIZES, reset)
    counters.wait_for("conn_reset")
    traffic.establish(node, link)


def stays_in_touch(release_speaks_first: bool, node: Node) -> None:
    asking = node.first != release_speaks_first
    link = node.fresh_link()
    host = link.hosts[0]
    traffic.round_trip(link, asking)
    use_everything(node, link)
    for resetting in (node.first, not node.first):
        reset_in_mid_stream(node, link, resetting)
        use_everything(node, link)
    restart_guest_2(node, load_release)
    link = node.link(host)
    traffic.round_trip(link, asking)
    use_everything(node, link)


def downgrade(has_paths: bool, node: Node) -> None:
    """Guest 1 knows the address as one of its own kind, which the release cannot prove to be."""
    restart_guest_2(node, module.load)
    host = traffic.establish(node, node.fresh_link()).hosts[0]
    if has_paths:
        paths.set_group(host, tcp=True)
        check.wait_until(lambda: [each.state for each in paths.statuses(host)] == [paths.UP] * 2)
    restart_guest_2(node, load_release)
    link = node.link(host)
    traffic.round_trip(link, asking=not node.first)
    use_everything(node, link)
    if node.first:
        check.equal(paths.statuses(host), [], "paths to the release")


def close_before_the_first_link(node: Node) -> None:
    send_and_close(node, node.fresh_link())


def main() -> int:
    # The runner notes which sysctls there are, and the release has fewer.
    if not lab.is_first():
        module.unload()
        load_release()
    bodies: dict[str, Body] = {
        "checkout_speaks_first": partial(stays_in_touch, False),
        "release_speaks_first": partial(stays_in_touch, True),
        "close_before_the_first_link": close_before_the_first_link,
        "downgrade": partial(downgrade, False),
        "downgrade_with_paths": partial(downgrade, True),
    }
    cases = [
        Case(name, body, needs=(), local=False, debug=False, seconds=SECONDS)
        for name, body in bodies.items()
    ]
    return 0 if Runner().run(cases) else 1


if __name__ == "__main__":
    sys.exit(main())
