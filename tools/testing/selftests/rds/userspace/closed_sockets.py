# SPDX-License-Identifier: GPL-2.0
"""What rdsctl shows of closed sockets, and that it leaves no orphans of its own."""

import subprocess

from lib import abi, check, info, lab, module, rdma, sockets, sysctl
from lib.case import case
from lib.config import in_lab
from lib.lab import ABSENT
from lib.netns import Namespace
from lib.node import Link, Node
from userspace import programs
from userspace.listings import connection, expect_fields
from userspace.names import expect_match, expect_names, keys, report
from userspace.programs import expect_in, native_rxe, query, rdsctl

ORPHAN_KEYS = "local uid messages bytes expires_ms"
NOTES = {"orphans-expired", "orphans-dropped", "rdma-abandoned"}
LONG_MS = 600_000


def leave_orphan(node: Node, messages: int, size: int) -> int:
    """Close a socket whose messages no one will acknowledge. Returns its port."""
    with sockets.unbound() as sock:
        sock.bind((node.host, 0))
        for _ in range(messages):
            sock.sendto(bytes(size), (ABSENT, 4000))
        port: int = sock.getsockname()[1]
    return port


def restart() -> None:
    """The counters start again, and the orphans of earlier cases are gone."""
    module.unload()
    module.load()


@case(native_rxe, in_lab, local=True)
def are_listed_apart_from_open_sockets(node: Node) -> None:
    restart()
    sysctl.put("orphan_timeout_ms", LONG_MS)
    with lab.unprivileged():
        port = leave_orphan(node, 3, 16)
    leave_orphan(node, 1, 5)
    local = f"{node.host}:{port}"
    check.equal(sum(block.startswith("orphan ") for block in report()), 2, "lines of the report")

    (found,) = query(f"sockets --orphans {port}")
    expect_names(keys(found), ORPHAN_KEYS, "keys of sockets --orphans")
    expect_fields(found, local=local, uid=lab.NOBODY, messages=3, bytes=48)
    check.that(LONG_MS // 2 < found["expires_ms"] <= LONG_MS, f"time is left: {found}")
    row = rf"{local} +{lab.NOBODY} +3 +48 +\d+s\n"
    expect_match(rdsctl(f"sockets {port}"), rf"\n\nOrphan +UID +Messages +Send-Q +Expires\n{row}$")
    expect_match(rdsctl(f"sockets -H --orphans {port}"), f"^{row}$")
    check.equal((query("sockets -a"), rdsctl("sockets -H")), ([], ""), "open sockets")
    check.equal(query("sockets -6 --orphans"), [], "orphans of IPv6")
    programs.expect_error("sockets --orphans", 1, "only root can read", root=False)
    with Namespace():
        check.equal(query("sockets --orphans"), [], "orphans of another namespace")

    node.bind().sendto(b"", (ABSENT, 4000))
    expect_fields(connection(node.host, ABSENT, "-i"), queued=5, orphaned=4)
    expect_in(rdsctl(f"conns -i {ABSENT}"), "    orphaned:4\n")

    node.bind(port=port).sendto(bytes(7), (ABSENT, 4000))
    expect_fields(query(f"sockets {port}")[0], unacknowledged={"messages": 1, "bytes": 7})
    node.close_sockets()
    module.unload()


def notes() -> set[str]:
    """It asks about a peer that answers, since orphans may be waiting for one that does not."""
    return NOTES & {each["code"] for each in query(f"doctor -W 30 {lab.LOOPBACK}", root=False)}


@case(native_rxe, in_lab, local=True)
def doctor_notes_each_loss(node: Node) -> None:
    restart()
    counters = info.Counters()
    check.equal(notes(), set(), "notes")

    sysctl.put("orphan_timeout_ms", 1)
    leave_orphan(node, 2, 16)
    counters.wait_for("send_orphan_expired", 2)
    check.equal(notes(), {"orphans-expired"}, "notes")

    sysctl.put("peer_timeout_ms", 1000)
    buffer = rdma.Buffer(abi.PAGE)
    with sockets.unbound() as sock:
        sock.bind((node.host, 0))
        rdma.Transfer(1, [buffer.span()], flags=0).send(Link(sock, (ABSENT, 4000)))
    check.equal(notes(), {"orphans-expired", "rdma-abandoned"}, "notes")

    sysctl.put("orphan_timeout_ms", LONG_MS)
    sysctl.put("max_orphan_bytes", 48 * abi.KIB)
    for _ in range(2):
        leave_orphan(node, 1, 32 * abi.KIB)
    counters.wait_for("send_orphan_dropped")
    check.equal(notes(), NOTES, "notes")
    module.unload()


@case(native_rxe, in_lab, local=True)
def ping_and_doctor_leave_none(node: Node) -> None:
    counters = info.Counters()
    rdsctl(f"ping -c 2 -i 0.01 -W 0.1 {ABSENT}", status=1)
    rdsctl(f"doctor -W 0.1 -w 0.1 {ABSENT}", status=1)
    queued = counters["send_queued"]
    line = programs.command(f"rdsctl ping {ABSENT}")
    with subprocess.Popen(line, stdout=subprocess.PIPE) as ping:
        counters.wait_for("send_queued", queued + 1)
        ping.kill()
    check.equal(counters["send_orphaned"], 0, "messages that became orphans")


@case(native_rxe, in_lab, local=True)
def killed_bench_leaves_none(node: Node) -> None:
    """A stream keeps its send buffer full, so there is a queue whenever it is killed."""
    counters = info.Counters()
    serve = programs.command(f"rdsctl bench serve {node.host}")
    stream = programs.command(f"rdsctl bench stream -v -t 600 {node.host}")
    with subprocess.Popen(serve) as server, subprocess.Popen(stream, stderr=subprocess.PIPE) as run:
        expect_in(run.stderr.readline().decode() if run.stderr else "", "set up")
        run.kill()
        server.kill()
    check.equal(counters["send_orphaned"], 0, "messages that became orphans")
