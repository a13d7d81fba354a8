# SPDX-License-Identifier: GPL-2.0
"""The tracepoints' fields and numbers, which users' filters and scripts rely on."""

import os
import re
import select

from faults.trace import EVENTS, Trace
from lib import addresses, check, congestion, lab, module, sockets, sysctl, traffic
from lib.abi import KIB
from lib.case import case
from lib.config import native
from lib.node import Node

COMMON = "char local[48], char peer[48], u8 tos, u32 head, u32 tail, int credits"
FIELDS = {
    "state": "u8 phase, u32 failures, u8 cause, char detail[128]",
    "path": "u8 change, char path[104], char detail[128]",
    "post": "u32 len, u8 signal",
    "post_failed": "u32 len, int error",
    "prepare_failed": "int error, bool fatal",
    "completion": "u8 queue, u32 slots, u32 len",
    "throttle": "u8 wait, u32 unsignaled",
    "resume": "u8 wait",
    "grant": "u32 granted",
    "congestion": "u8 side, u32 groups, bool congested, u64 cleared",
    "drain_begin": "u32 unsignaled",
    "drain_end": "u32 retired, bool flushed",
}
# The names that a field is printed as, for its numbers from 0 up.
SYMBOLS = {
    "phase": "Down Resolving Connecting Opening Up",
    "cause": "None CmEvent LocalError Completion Violation Refused BadReply HandshakeTimeout "
    "PeerTimeout Replaced DeviceRemoved Reset Closed Moved",
    "change": "Down Suspect Up Switch",
    "signal": "No Routine Throttle",
    "queue": "Send Receive",
    "wait": "Slot Credit",
    "side": "Local Peer",
}


def number_of(field: str, symbol: str) -> int:
    return SYMBOLS[field].split().index(symbol)


@case(native, local=True)
def formats_are_stable(_: Node) -> None:
    events = {entry.name for entry in os.scandir(EVENTS) if entry.is_dir()}
    check.equal(events, {f"rds_rust_{kind}" for kind in FIELDS}, "events")
    for kind, own in FIELDS.items():
        layout, printing = lab.read(f"{EVENTS}/rds_rust_{kind}/format").split("print fmt:")
        fields = [field for field in re.findall(r"field:(.*?);", layout) if "common_" not in field]
        check.equal(", ".join(fields), f"{COMMON}, {own}", f"fields of {kind}")
        names = [field.split()[-1].partition("[")[0] for field in fields]
        check.equal(re.findall(r"(\w+)=(?:0x)?%", printing), names, f"labels of {kind}")
        check.equal(re.findall(r"REC->(\w+)", printing), names, f"values printed by {kind}")
        tables = dict(re.findall(r"__print_symbolic\(REC->(\w+), (.*?)\)", printing))
        for name in SYMBOLS.keys() & names:
            found = [(int(n), text) for n, text in re.findall(r'(\d+), "(\w+)"', tables[name])]
            check.equal(found, list(enumerate(SYMBOLS[name].split())), f"{name} in {kind}")


@case(native)
def filter_picks_a_connection_and_a_size(node: Node) -> None:
    """Each clause of the filter is the only one that leaves some message out."""
    host = addresses.fresh()
    wanted, other_tos, other_host = node.link(host), node.link(host), node.fresh_link()
    for link in (wanted, other_host):
        sockets.set_tos(link.sock, 8)
    links = [traffic.establish(node, link) for link in (wanted, other_tos, other_host)]
    with Trace("post", f'peer == "{wanted.peer[0]}" && tos == 8 && len >= 2048') as trace:
        for link in links:
            for size in (100, 2 * KIB):
                traffic.round_trip(link, node.first, traffic.payload(0, size))
        events = trace.events()
    check.equal([event.path for event in events], [(*wanted.hosts, 8)], "events that passed")
    check.that(2 * KIB < int(events[0].fields["len"]) < 3 * KIB, f"it is one message: {events}")


@case(native, debug=True)
def filter_picks_a_cause(node: Node) -> None:
    link = traffic.establish(node, node.fresh_link())
    path = (*link.hosts, 0)
    with (
        Trace("state", f"cause == {number_of('cause', 'Reset')}") as states,
        Trace("drain_end", "flushed == 1") as drains,
    ):
        node.sync()
        if node.acts:
            module.reset(*link.hosts)
            check.wait_until(lambda: states.events(path))
        node.sync()
        traffic.establish(node, link)
        seen = [[e.fields[name] for name in ("phase", "cause", "detail")] for e in states.events()]
        check.that(drains.events(path), "the link was drained")
    # The other guest's link ends too, but for another cause.
    check.equal(seen, [["Down", "Reset", "reset on request"]] if node.acts else [], "states")


@case(native, debug=True)
def throttled_sender_can_be_followed(node: Node) -> None:
    size = 256 * KIB
    sysctl.size_rings(window=sysctl.SMALLEST_WINDOW)
    link = traffic.establish(node, node.link(addresses.fresh6(), sndbuf=size))
    path = (*link.hosts, 0)
    with (
        Trace("throttle") as throttles,
        Trace("resume") as resumes,
        Trace("grant") as grants,
        Trace("completion") as completions,
    ):
        node.sync()
        if not node.first:
            traffic.receive_one(link, traffic.payload(0, size))
            received = sum(map(int, completions.values("len", path)))
            check.that(size < received < size + 4 * KIB, f"{received} bytes are the message")
            return
        traffic.send_one(link, traffic.payload(0, size))
        # The message fills the socket, so there is room again only once it is acknowledged.
        sockets.wait_for(link.sock, select.POLLOUT)
        for trace in (throttles, resumes):
            check.equal(set(trace.values("wait", path)), {"Credit"}, "what the sender waited for")
        frames = size // sysctl.NATIVE_FRAME
        granted = sum(map(int, grants.values("granted", path)))
        check.that(granted >= frames - sysctl.SMALLEST_WINDOW, f"{granted} credits were enough")
        kinds = {(e.fields["queue"], e.fields["slots"] != "0") for e in completions.events(path)}
        check.equal(kinds, {("Send", True), ("Receive", False)}, "which queue retires slots")


@case(native)
def congestion_is_seen_from_both_ends(node: Node) -> None:
    link = traffic.establish(node, node.link(addresses.fresh(), rcvbuf=congestion.LIMIT))
    path = (*link.hosts, 0)
    with Trace("congestion") as trace:
        node.sync()
        if node.first:
            node.tell(congestion.fill(link))
            port_bit = hex(1 << link.peer[1] % 64)
            expected = [["Peer", "0", "1", "0x0"], ["Peer", "0", "0", port_bit]]
        else:
            congestion.drain(link, node.hear())
            expected = [["Local", "1", "0", "0x0"]] * 2
        check.wait_until(lambda: len(trace.events(path)) >= len(expected))
        names = "side", "groups", "congested", "cleared"
        seen = [[event.fields[name] for name in names] for event in trace.events(path)]
    check.equal(seen, expected, "the port's filling and emptying")
