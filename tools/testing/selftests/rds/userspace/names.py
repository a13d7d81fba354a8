# SPDX-License-Identifier: GPL-2.0
"""The names that programs and scripts rely on, spelt out so that a rename cannot pass unseen.

The report in debugfs is pinned byte for byte, since an older rdsctl must read a newer module.
`deadlines` and `failure_modes` pin the causes that they provoke, and `doctor` its codes.
"""

import os
import re
from typing import Any

from faults import frames, rogue, states
from faults.rogue import Rogue
from lib import abi, check, congestion, device, info, lab, module, rdma, sysctl, traffic, wire
from lib.case import case
from lib.config import Config, native, siw
from lib.node import Link, Node
from userspace.programs import native_rxe, query

COUNTERS = """
    cong_send_blocked cong_send_error cong_update_queued cong_update_received conn_evicted
    conn_reset copy_from_user copy_to_user ib_ack_received ib_ack_sent ib_atomic_cswp
    ib_atomic_fadd ib_connect_classic ib_connect_native ib_connect_raced ib_connect_refused
    ib_drain ib_drain_failed ib_drain_unsignaled ib_listen_closed_stale ib_listen_failed
    ib_listen_replaced ib_peer_timeout ib_rdma_mr_free_failed
    ib_rdma_mr_alloc ib_rdma_mr_free ib_rx_cq_event ib_rx_refill_from_thread ib_tasklet_call
    ib_tx_cq_event ib_tx_doorbells ib_tx_no_memory ib_tx_packed ib_tx_posted ib_tx_ring_full
    ib_tx_signaled ib_tx_throttle ib_tx_throttle_signaled recv_ack_required
    recv_bytes_added_to_sock recv_bytes_freed_fromsock recv_delivered recv_drop_bad_checksum
    recv_drop_dead_sock recv_drop_no_sock recv_drop_old_seq recv_overrun recv_ping
    recv_protocol_error recv_queued send_drop_acked send_pong send_queue_full send_queued
    send_rdma send_rdma_bytes send_rdma_abandoned send_rdma_failed send_rdma_repeated
    send_orphaned send_orphan_dropped send_orphan_expired ib_connect_unproven ib_cookie_checked
    ib_cookie_refused send_allowance_full send_memlock_full ib_rx_busy_polled ib_rx_buffer_alloc
    tcp_data_ready_calls tcp_write_space_calls tcp_sndbuf_full tcp_connect_raced
    tcp_listen_closed_stale tcp_listen_failed tcp_connect_native tcp_connect_classic
    tcp_connect_unproven tcp_stream_refused tcp_stream_expired tcp_peer_timeout tcp_tx_packed
    tcp_rx_stalled path_failed path_failover path_moved path_request_refused ib_rdma_mr_aliased
    conn_removed send_drop_removed
"""

SYSCTLS = """
    connect_timeout_ms max_unacked_bytes max_unacked_packets peer_timeout_ms ping_enable
    reconnect_max_delay_ms reconnect_min_delay_ms ib/flow_control ib/max_recv_allocation
    ib/max_recv_wr ib/max_send_wr ib/max_unsignaled_wr max_orphan_bytes orphan_timeout_ms
"""

CONNECTION_KEYS = """
    local peer tos state transport queued unacknowledged next_sent next_received
    rdma.local_gid rdma.peer_gid rdma.send_slots rdma.receive_slots
"""
DETAILS_KEYS = """
    phase queued unacknowledged failures congested_ports more_congested_ports drops.ms_ago
    drops.cause link.mode link.device link.queue_pair link.head link.tail link.unsignaled
    link.waiting link.credits.held link.credits.granted link.credits.window
"""
STREAMS_KEYS = "mode lanes stalled in_tcp waiting"
SOCKET_KEYS = """
    local peer unread.messages unread.bytes receive_limit unacknowledged.messages
    unacknowledged.bytes send_limit congested inode processes.pid processes.fd processes.name
"""
PING_KEYS = """
    local peer tos transmitted received elapsed_ms rtt_ms.min rtt_ms.avg rtt_ms.max rtt_ms.mdev
"""
DOCTOR_KEYS = "verdict code message advice"

_CONNECTION = (
    r"<[^,]+,[^,]+,\d+>( \(accepting end\))?: (Down|Resolving|Connecting|Opening|Up)\n"
    r"  queued=\d+ unacknowledged=\d+ failures=\d+ allowance=\d+ taken=\d+"
    r"( peer_congested=\d+(,\d+)*(,\.\.\.)?)? drops=\d+( lost_ms=\d+(,\d+){0,3})?\n"
    r"(  mode=(Classic|Native) device=\S+ qp=\d+\n"
    r"  head=\d+ tail=\d+ unsignaled=\d+( credits=\d+ granted=\d+ window=\d+)?"
    r" waiting=(Nothing|Handshake|Slot|Credit|Read|Packing|Check|Memory)\n)?"
    r"(  ended \d+ ms ago: .+\n    while (Resolving|Connecting|Opening|Up): .+\n){0,4}"
)
_ORPHAN = r"orphan address=\S+ port=\d+ uid=\d+ messages=\d+ bytes=\d+ expires_ms=\d+\n"
_BLOCK = re.compile(rf"net:\[\d+\]\n|socket:\[\d+\] congested\n|{_ORPHAN}|{_CONNECTION}")

# Long enough that nothing which a case holds still ends by itself.
LONG_MS = 600_000


def rust_facing_c(config: Config) -> bool:
    return config.modules == ("rust", "c")


def report() -> list[str]:
    """Each unindented line with the indented ones below it. All must have the known layout."""
    blocks: list[str] = re.findall(r".+\n(?: .*\n)*", lab.read(module.REPORT) + "\n")
    for block in blocks:
        check.that(_BLOCK.fullmatch(block), f"this has the layout that rdsctl reads:\n{block}")
    return blocks


def entry(local: str, peer: str, tos: int = 0, end: str = "") -> str:
    heading = f"<{local},{peer},{tos}>{end}"
    return next((block for block in report() if block.startswith(f"{heading}: ")), "")


def shown(local: str, peer: str, tos: int = 0) -> Any:
    """What `rdsctl conns -i` makes of that entry."""
    listed = query(f"conns -i {peer}")
    (found,) = (each for each in listed if (each["local"], each["tos"]) == (local, tos))
    return found


def shown_names(local: str, peer: str, tos: int = 0) -> list[str]:
    details = shown(local, peer, tos)["details"]
    return [details["phase"], details["link"]["mode"], details["link"]["waiting"]]


def expect_match(text: str, pattern: str) -> None:
    check.that(re.search(pattern, text), f"{pattern!r} matches:\n{text}")


def first_cause(local: str, peer: str, tos: int = 0) -> str:
    """Waits until a link or an attempt has ended."""
    check.wait_until(lambda: "  ended " in entry(local, peer, tos))
    return entry(local, peer, tos).rpartition(" ms ago: ")[2].partition("\n")[0]


def expect_names(found: set[str], expected: str, what: str) -> None:
    names = set(expected.split())
    check.equal(sorted(names - found), [], f"{what} that are gone")
    check.equal(sorted(found - names), [], f"{what} that this file does not list")


def keys(value: Any, prefix: str = "") -> set[str]:
    """The dotted name of every leaf of a JSON value. The items of a list share their names."""
    if isinstance(value, dict):
        return {key for name, each in value.items() for key in keys(each, f"{prefix}{name}.")}
    if isinstance(value, list) and value:
        return {key for each in value for key in keys(each, prefix)}
    return {prefix.rstrip(".")}


@case(native_rxe, local=True)
def counters_and_sysctls(node: Node) -> None:
    expect_names(set(info.counters()), COUNTERS, "counters")
    expect_names(set(sysctl.read_all()), SYSCTLS, "sysctls")


@case(native_rxe, local=True)
def json_keys(node: Node) -> None:
    """A connection to its own address that has been reset once has every optional part."""
    sock = node.bind()
    traffic.ping(sock, node.host)
    module.reset(node.host, node.host)
    traffic.ping(sock, node.host)
    found = shown(node.host, node.host)
    for end in ("details", "accepting_end"):
        expect_names(keys(found.pop(end)), DETAILS_KEYS, f"keys of {end}")
    expect_names(keys(found), CONNECTION_KEYS, "keys of conns")
    expect_names(keys(query(f"sockets {sock.getsockname()[1]}")), SOCKET_KEYS, "keys of sockets")
    expect_names(keys(query(f"ping -c 1 {node.host}")), PING_KEYS, "keys of ping")
    expect_names(keys(query("doctor")), DOCTOR_KEYS, "keys of doctor")
    expect_match(entry(node.host, node.host, end=" (accepting end)"), r": Up\n")


@case(native_rxe)
def native_link_and_congestion(node: Node) -> None:
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    if node.first:
        node.hear()
        blocks = report()
        check.that(f"{os.readlink('/proc/self/ns/net')}\n" in blocks, f"net is in {blocks}")
        line = f"socket:[{os.fstat(link.sock.fileno()).st_ino}] congested\n"
        check.that(line in blocks, f"{line!r} is in {blocks}")
        return
    congestion.fill(link)
    node.tell()
    expect_match(
        entry(*link.hosts),
        rf": Up\n.* peer_congested={link.peer[1]} .*\n  mode=Native device={device.name()} .*\n"
        r".* window=\d+ waiting=",
    )


@case(rust_facing_c, debug=True)
def classic_link(node: Node) -> None:
    link = traffic.establish(node, node.fresh_link())
    if node.first:
        expect_match(entry(*link.hosts), r": Up\n.*\n  mode=Classic .*\n.* unsignaled=\d+ waiting=")
        check.equal(shown_names(*link.hosts)[:2], ["up", "classic"])


@case(native_rxe)
def phases(node: Node) -> None:
    rogue.take_over(node)
    if not node.first:
        with states.holding(node):
            node.sync()
        return
    for name in ("connect_timeout_ms", "peer_timeout_ms", "reconnect_max_delay_ms"):
        sysctl.put(name, LONG_MS)
    # It waits for Connecting and Resolving by name.
    held = states.hold(node)
    expect_match(entry(*held["accepted"].path), r"(?s): Opening\n.* waiting=Handshake\n")
    expect_match(entry(*held["established"].path), r"(?s): Up\n.* waiting=Nothing\n")
    check.equal(shown_names(*held["accepted"].path), ["opening", "native", "handshake"])
    check.equal(shown_names(*held["established"].path), ["up", "native", "nothing"])
    sysctl.put("reconnect_min_delay_ms", LONG_MS)
    check.wait_until(lambda: ": Down\n" in entry(node.host, lab.ABSENT))
    expect_match(entry(node.host, lab.ABSENT), r" ms ago: address error \(status -110\)\n")
    # That rest may have begun before the sysctl was set. Then one more attempt follows it.
    check.wait_until(lambda: shown(node.host, lab.ABSENT)["details"]["phase"] == "down")
    details = shown(node.host, lab.ABSENT)["details"]
    expect_match(details["drops"][0]["cause"], "^the peer's address did not resolve: ")
    node.sync()
    # Its connections would otherwise rest for that long in later cases.
    node.close_sockets()
    module.unload()


def expect_wait(link: Link, sizes: list[int], wait: str) -> None:
    with wire.cut():
        traffic.send(link, sizes)
        expect_match(entry(*link.hosts), rf" waiting={wait}\n")


@case(native_rxe)
def waits_of_a_sender(node: Node) -> None:
    for wait, sizes in (("Packing", [1] * 64), ("Credit", [abi.MIB]), ("Slot", [abi.MIB])):
        if wait == "Slot":
            sysctl.size_rings(send_ring=sysctl.SMALLEST_SEND_RING)
        link = traffic.establish(node, node.fresh_link())
        node.sync()
        if node.first:
            expect_wait(link, sizes, wait)
        else:
            traffic.receive(link, sizes)
        node.sync()


@case(native, siw)
def wait_for_a_read(node: Node) -> None:
    """Only on iWARP does the module itself hold a message back behind a read."""
    link, buffer = traffic.establish(node, node.fresh_link()), rdma.Buffer(abi.PAGE)
    if not node.first:
        rdma.offer(link, buffer.span())
        traffic.receive_one(link, b"read")
        return
    read = rdma.Transfer(rdma.take_offer(link), [buffer.span()], flags=0)
    with wire.cut():
        read.send(link, b"read")
        expect_match(entry(*link.hosts), r" waiting=Read\n")


@case(native_rxe)
def causes_that_a_peer_gives(node: Node) -> None:
    """Each type of service has a connection of its own, and so a cause of its own."""
    rogue.take_over(node)
    if not node.first:
        provoke_causes(node)
        return
    # The report keeps four causes, so further attempts would push the first out.
    for name in ("reconnect_max_delay_ms", "reconnect_min_delay_ms"):
        sysctl.put(name, LONG_MS)
    sysctl.put("ib/max_recv_allocation", 0)
    node.bind(port=frames.VICTIM_PORT, rcvbuf=abi.PAGE)
    node.sync()
    states.send_on(node, (node.host, node.peer_host, 0))
    for tos in (1, 2, 3):
        rogue.expect_connection(node, tos)
    causes = [first_cause(node.host, node.peer_host, tos) for tos in range(4)]
    node.tell()
    check.equal(causes[0], "the peer's reply is not usable")
    check.equal(causes[1], "the peer broke the protocol (a truncated frame header)")
    check.equal(causes[2], "the peer overran a congested port")
    check.equal(causes[3], "the peer connected anew")
    node.close_sockets()
    module.unload()


def provoke_causes(node: Node) -> None:
    with rogue.listen(node) as listener:
        node.sync()
        unusable = frames.hello(node.host, node.peer_host, 0, version=(2, 0))
        with Rogue.accepted(node, listener, unusable) as peer:
            peer.wait_until_dropped()
    with Rogue.connected(node, 1) as peer:
        peer.send(frames.header()[:-1])
        peer.wait_until_dropped()
    with Rogue.connected(node, 2) as peer:
        peer.greet(grant=8)
        for sequence in range(1, 4):
            peer.spend(frames.header() + frames.record(sequence, bytes(3 * abi.PAGE)))
        peer.wait_until_dropped()
    with Rogue.connected(node, 3):
        second = rogue.request(node, frames.hello(node.host, node.peer_host, 3))
        if not second:
            raise check.Failure("a second request was rejected")
        with Rogue(second):
            node.hear()
