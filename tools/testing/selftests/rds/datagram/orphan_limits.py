# SPDX-License-Identifier: GPL-2.0
"""The messages of closed sockets are bounded in time and memory, and hold nothing up."""

import socket
import time
from errno import EINVAL

from conformance.namespaces import HOSTS, bind_in, delete_devices, join, namespaces
from faults.failure_modes import PATIENCE_MS
from faults.kernel_log import KernelLog
from lib import abi, check, info, lab, module, orphans, queues, sysctl, traffic, wire
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import native, rxe
from lib.lab import ABSENT
from lib.node import Node

# An address in the namespaces' network that no host has.
ABSENT_WITHIN = "198.51.100.254"


def orphan(sock: socket.socket, count: int, size: int, host: str = ABSENT) -> tuple[str, int]:
    """Leave messages that can never be sent. Returns the name that the socket had."""
    name: tuple[str, int] = sock.getsockname()
    for _ in range(count):
        sock.sendto(bytes(size), (host, 4000))
    sock.close()
    return name


def expect_logged(log: KernelLog, count: int) -> None:
    text = f"rds_rust: dropped {count} unacknowledged messages of closed sockets: "
    check.wait_until(lambda: log.lines_with(text))


@case(native, local=True)
def defaults_and_range(node: Node) -> None:
    found = sysctl.get("orphan_timeout_ms"), sysctl.get("max_orphan_bytes")
    check.equal(found, (120_000, 64 * MIB), "defaults")
    sysctl.put("orphan_timeout_ms", 0)
    sysctl.put("orphan_timeout_ms", 3_600_000)
    with check.fails(EINVAL):
        sysctl.put("orphan_timeout_ms", 3_600_001)


@case(native, local=True, debug=True)
def listed_until_they_expire(node: Node) -> None:
    timeout_ms = node.scaled(1500, 4000)
    sysctl.put("orphan_timeout_ms", timeout_ms)
    counters, log, start = info.Counters(), KernelLog(), time.monotonic()
    name = orphan(node.bind(), 3, 16)
    entry = orphans.listed()[name]
    check.equal(entry[:3], (0, 3, 48), "user, messages and bytes")
    check.that(0 < entry.expires_ms <= timeout_ms, f"{entry.expires_ms} ms are left")
    check.equal(len(queues.of_port(name[1], abi.INFO_SEND_MESSAGES)), 3, "messages in the snapshot")
    # The port is free, and its next socket has nothing to do with them.
    successor = node.bind(*name)
    successor.setsockopt(abi.SOL_RDS, abi.RDS_CANCEL_SENT_TO, b"")
    check.equal(orphans.listed()[name].messages, 3, "messages after another socket's cancel")

    check.wait_until(lambda: name not in orphans.listed())
    check.that(1000 * (time.monotonic() - start) > 0.9 * timeout_ms, "they had their time")
    expect_logged(log, 3)
    found = [counters[f"send_orphan{which}"] for which in ("ed", "_expired", "_dropped")]
    check.equal(found, [3, 3, 0], "messages orphaned, expired and dropped")
    check.equal(queues.of_port(name[1], abi.INFO_SEND_MESSAGES), [], "messages in the snapshot")


@case(native, local=True, debug=True)
def each_user_loses_its_own_oldest(node: Node) -> None:
    """Three of the small sockets fit in the limit, and the large one alone exceeds it."""
    module.unload()
    module.load()
    sysctl.put("max_orphan_bytes", 100 * KIB)
    counters, log = info.Counters(), KernelLog()

    def orphan_of_nobody(count: int) -> tuple[str, int]:
        with lab.unprivileged():
            sock = node.unbound()
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 200 * KIB)
            sock.bind((node.host, 0))
            return orphan(sock, count, 16 * KIB)

    def expect_left(*names: tuple[str, int]) -> None:
        users = {name: entry.uid for name, entry in orphans.listed().items()}
        check.equal(users, dict.fromkeys(roots, 0) | dict.fromkeys(names, lab.NOBODY), "orphans")

    roots = [orphan(node.bind(), 2, 16 * KIB) for _ in range(3)]
    small = [orphan_of_nobody(2) for _ in range(3)]
    expect_left(*small)
    expect_left(*small[1:], orphan_of_nobody(2))
    expect_logged(log, 2)
    large = orphan_of_nobody(8)
    expect_left(large)
    check.equal(orphans.listed()[large].messages, 8, "messages of the newest")
    check.equal(counters["send_orphan_dropped"], 8, "send_orphan_dropped")
    module.unload()


@case(native)
def live_peer_loses_nothing_past_the_limit(node: Node) -> None:
    links, sizes = [node.link() for _ in range(4)], [16 * KIB] * 16
    traffic.establish(node, links[0])
    if not node.first:
        for link in links:
            traffic.receive(link, sizes)
        node.tell()
        return
    sysctl.put("max_orphan_bytes", 64 * KIB)
    counters = info.Counters()
    with wire.paced(20_000):
        for link in links:
            traffic.send(link, sizes)
        # The first to close has the messages that leave last.
        for link in reversed(links):
            link.sock.close()
        node.hear()
    check.equal(counters["send_orphan_dropped"], 0, "send_orphan_dropped")


@case(native, local=True, debug=True)
def unload_drops_them(node: Node) -> None:
    module.unload()
    module.load()
    log = KernelLog()
    orphan(node.bind(), 5, KIB)
    module.unload()
    expect_logged(log, 5)


@case(native, rxe, local=True, debug=True, seconds=60)
def end_of_a_namespace_drops_them(node: Node) -> None:
    sysctl.put("orphan_timeout_ms", PATIENCE_MS)
    log = KernelLog()
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        name = orphan(bind_in(node, spaces[0], HOSTS[0]), 7, KIB, ABSENT_WITHIN)
        check.that(name in orphans.listed(), "they are listed")
        if node.config.debug:
            # That kernel is too slow to remove a device with its namespace.
            delete_devices(spaces)
    expect_logged(log, 7)
    check.that(name not in orphans.listed(), "they are gone")
