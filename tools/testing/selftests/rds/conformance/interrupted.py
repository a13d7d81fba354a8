# SPDX-License-Identifier: GPL-2.0
"""Operations that are under way when their link ends. Guest 1 acts on guest 2's memory."""

from errno import ECONNABORTED

from conformance.pins import balanced
from faults import frames
from lib import abi, adapter, check, info, module, rdma, sockets, traffic, wire
from lib.abi import KIB, MIB, RDMA_NOTIFY_ME, RDMA_READ, RDMA_SILENT, RDMA_WRITE
from lib.case import case
from lib.config import against_c, native, rxe, with_rust
from lib.node import Link, Node
from lib.rdma import Buffer, Transfer

OWNER, INITIATOR = 1, 2
POISON = b"P"
TOKEN = 7
# A round takes a fifth of a second each way at this rate, and is reset near its start.
KILOBITS = 20_000
COUNT, SIZE = 20, 48 * KIB


def place(n: int) -> slice:
    return slice(n * SIZE, (n + 1) * SIZE)


def is_write(n: int) -> bool:
    return n % 2 == 0


def act(link: Link, reset: bool) -> None:
    """Every third operation asks for no status, as with default flags."""
    cookie, buffer = rdma.take_offer(link), Buffer(COUNT * SIZE, INITIATOR)
    asking = [n for n in range(COUNT) if n % 3 != 2]
    for n in range(COUNT):
        flags = (RDMA_WRITE if is_write(n) else RDMA_READ) | RDMA_NOTIFY_ME * (n in asking)
        span = n * SIZE, SIZE
        Transfer(cookie, [buffer.span(*span)], flags, n, span).send(link, b"done %d" % n)
        traffic.send_one(link, b"plain %d" % n)
    statuses = rdma.statuses(link.sock)
    if reset:
        module.reset(*link.path)
    statuses += rdma.statuses(link.sock, len(asking) - len(statuses))
    check.equal(sorted(statuses), [(n, abi.STATUS_SUCCESS) for n in asking], "statuses")
    theirs = rdma.pattern_of(buffer.size, OWNER)
    for n in range(COUNT):
        if not is_write(n):
            check.same_bytes(buffer.memory[place(n)], theirs[place(n)], f"data of read {n}")
    traffic.round_trip(link, asking=True)


def own(link: Link, reset: bool) -> None:
    """Each part is reused once its message has come, which shows an operation that runs later.

    Behind bounce buffers, each message brings the whole region back.
    """
    buffer, theirs = Buffer(COUNT * SIZE, OWNER), rdma.pattern_of(COUNT * SIZE, INITIATOR)
    cookie = rdma.offer(link, buffer.span())
    for n in range(COUNT):
        traffic.receive_one(link, b"done %d" % n)
        if is_write(n):
            check.same_bytes(buffer.memory[place(n)], theirs[place(n)], f"data of write {n}")
        buffer.memory[place(n)] = POISON * SIZE
        traffic.receive_one(link, b"plain %d" % n)
        if reset and n == 0:
            module.reset(*link.path)
    traffic.round_trip(link, asking=False)
    if not adapter.at_boot():
        buffer.expect(POISON * buffer.size, "memory that was reused")
    rdma.free_mr(link.sock, cookie)


def go_on(node: Node, resetting: bool) -> None:
    link, counters = traffic.establish(node, *node.fresh_links(1)), info.Counters()
    with wire.paced(KILOBITS):
        for _ in range(node.scaled(3, 2)):
            node.sync()
            (act if node.first else own)(link, resetting)
        node.sync()
    if node.first:
        counters.expect_risen("send_rdma_repeated")
        check.equal(counters["send_rdma_failed"], 0, "send_rdma_failed")


@case(native, debug=True)
@balanced
def go_on_when_the_initiator_resets(node: Node) -> None:
    go_on(node, node.first)


@case(native)
@balanced
def go_on_when_the_owner_resets(node: Node) -> None:
    go_on(node, not node.first)


def share(node: Node, size: int, acting: bool) -> tuple[Link, Buffer, int]:
    """The guest that does not act offers its buffer. Both get the cookie."""
    link = traffic.establish(node, *node.fresh_links(1))
    buffer = Buffer(size, INITIATOR if acting else OWNER)
    cookie = rdma.take_offer(link) if acting else rdma.offer(link, buffer.span())
    return traffic.establish(node, link), buffer, cookie


def settle(node: Node, link: Link) -> None:
    """Wait until neither guest has anything in flight.

    TCP beneath siw sends nothing new once it has timed out, as it does if a cut takes an
    acknowledgement that it waits for.
    """
    check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
    node.sync()
    check.wait_until(lambda: wire.tcp_is_idle(node.peer_host, frames.PORT))
    node.sync()


def reset_under(link: Link, transfer: Transfer, message: bytes = b"", then: bytes = b"") -> None:
    """The operation is posted, but nothing of it reaches the peer before its link ends."""
    counters = info.Counters()
    with wire.cut():
        dropped = wire.packets_dropped()
        transfer.send(link, message)
        if then:
            traffic.send_one(link, then)
        check.wait_until(lambda: wire.packets_dropped() > dropped)
        module.reset(*link.path)
        counters.wait_for("ib_drain")


@case(native, debug=True)
@balanced
def silent_write_that_was_cut_short_is_reported(node: Node) -> None:
    """It is too large for TCP to take it whole. It asks for no status."""
    link, buffer, cookie = share(node, MIB, node.first)
    if node.first:
        reset_under(link, Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_SILENT))
        with check.fails(ECONNABORTED):
            link.sock.recv(1)
    traffic.establish(node, link)
    if not node.first:
        check.that(buffer.memory[:] != rdma.pattern_of(MIB, INITIATOR), "it was not repeated")


@case(native)
@balanced
def silent_write_is_repeated_for_the_message_behind_it(node: Node) -> None:
    """That message may say that the data is there."""
    link, buffer, cookie = share(node, MIB, node.first)
    if node.first:
        flags = RDMA_WRITE | RDMA_SILENT | RDMA_NOTIFY_ME
        reset_under(link, Transfer(cookie, [buffer.span()], flags, TOKEN), then=b"written")
        rdma.expect_status(link.sock, TOKEN)
    else:
        traffic.receive_one(link, b"written")
        buffer.expect(rdma.pattern_of(MIB, INITIATOR))


@case(native)
@balanced
def silent_write_that_arrived_succeeds(node: Node) -> None:
    """Its acknowledgement is lost, and the owner has reused the memory by the next link."""
    link, buffer, cookie = share(node, KIB, node.first)
    settle(node, link)
    if node.first:
        wire.wait_until_mute(node.peer_host)
        flags = RDMA_WRITE | RDMA_SILENT | RDMA_NOTIFY_ME
        Transfer(cookie, [buffer.span()], flags, TOKEN).send(link)
        traffic.send_one(link, b"written")
        rdma.expect_status(link.sock, TOKEN)
    else:
        counters = info.Counters()
        with wire.cut():
            traffic.receive_one(link, b"written")
            buffer.expect(rdma.pattern_of(KIB, INITIATOR))
            buffer.fill(POISON)
            module.reset(*link.path)
            counters.wait_for("ib_drain")
    traffic.establish(node, link)
    if not node.first:
        buffer.expect(POISON * KIB, "memory that was reused")


@case(with_rust, rxe)
@balanced
def loss_between_two_reads_ends_no_link(node: Node) -> None:
    """A message waits for the read before it. When it is sent again, not for the read behind it."""
    link, buffer, cookie = share(node, 256 * KIB, node.acts)
    if not node.acts:
        # The first read then takes a second, which is time enough to cut the other direction.
        with wire.paced(2000):
            node.sync()
            traffic.receive_one(link, b"first")
            traffic.receive_one(link, b"second")
        node.sync()
        return
    node.sync()
    counters, theirs = info.Counters(), rdma.pattern_of(buffer.size, OWNER)
    flags = RDMA_READ | RDMA_NOTIFY_ME
    Transfer(cookie, [buffer.span()], flags, 1).send(link, b"first")
    check.wait_until(lambda: buffer.memory[:KIB] == theirs[:KIB])
    with wire.cut():
        Transfer(cookie, [buffer.span(0, KIB)], flags, 2, (0, KIB)).send(link, b"second")
        check.wait_until(lambda: buffer.memory[-KIB:] == theirs[-KIB:])
    statuses = rdma.statuses(link.sock, 2)
    check.equal(counters["conn_reset"], 0, "conn_reset")
    check.equal(statuses, [(1, abi.STATUS_SUCCESS), (2, abi.STATUS_SUCCESS)], "statuses")
    node.sync()


@case(native)
@balanced
def dropped_if_the_peer_has_restarted(node: Node) -> None:
    """The cookie could by now be that of another region."""
    module.require_reloadable()
    link, buffer, cookie = share(node, KIB, node.first)
    settle(node, link)
    if node.first:
        wire.wait_until_mute(node.peer_host)
        Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME, TOKEN).send(link, b"done")
        rdma.expect_status(link.sock, TOKEN, abi.STATUS_DROPPED)
        return
    tos = sockets.get_tos(link.sock)
    with wire.cut():
        traffic.receive_one(link, b"done")
        node.close_sockets()
        module.unload()
        # Beneath siw, TCP still has the acknowledgement, with which the write would succeed.
        wire.forget_tcp(node.peer_host, frames.PORT)
        module.load()
    # The new module tells the peer that the old link is gone.
    sock = node.bind()
    sockets.set_tos(sock, tos)
    traffic.ping(sock, node.peer_host)


@case(against_c)
@balanced
def dropped_if_the_peer_is_c(node: Node) -> None:
    link, buffer, cookie = share(node, KIB, node.acts)
    if node.acts:
        transfer = Transfer(cookie, [buffer.span()], RDMA_WRITE | RDMA_NOTIFY_ME, TOKEN)
        reset_under(link, transfer, b"never delivered")
    node.sync()
    if node.acts:
        rdma.expect_status(link.sock, TOKEN, abi.STATUS_DROPPED)
    else:
        # C does not reconnect while it has a region.
        rdma.free_mr(link.sock, cookie, abi.RDMA_INVALIDATE)
    traffic.establish(node, link)
    buffer.expect(rdma.pattern_of(KIB, INITIATOR if node.acts else OWNER))
