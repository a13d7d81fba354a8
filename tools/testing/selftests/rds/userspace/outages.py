# SPDX-License-Identifier: GPL-2.0
"""Outages that a ping does not show. The doctor finds each, and its cure ends the failure."""

import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

from lib import addresses, check, congestion, info, lab, module, sockets, traffic
from lib.abi import KIB
from lib.background import Background
from lib.case import case
from lib.child import Child
from lib.config import any_fabric, native, two_kernels
from lib.lab import ABSENT
from lib.node import Link, Node
from userspace import programs
from userspace.doctor import BRIEF, GLANCE, LONG_WAIT, LONG_WATCH, expect_failure, expect_health
from userspace.programs import expect_in, query, rdsctl

SEND_BUFFER = 16 * KIB


def expect_outage(hosts: list[str], code: str, *words: str, flags: str = GLANCE) -> None:
    """With no host and with each of `hosts`, and then as text."""
    for host in ("", *hosts):
        expect_failure(f"{flags} {host}", code, *words)
    text = " ".join(rdsctl(f"doctor {flags}", status=1).split())
    expect_in(text.partition("FAIL ")[2], f"[{code}]", *words)


def follow_advice(code: str, host: str) -> None:
    """Run the commands that add the device again, as they are printed."""
    (advice,) = {each["advice"] for each in query("doctor", status=1) if each["code"] == code}
    commands = [each for each in advice.split('"')[1::2] if each.startswith("rdma link")]
    check.equal(len(commands), 2, "commands in the advice")
    for command in commands:
        lab.run(command)
    addresses.wait_until_usable(host)


@contextmanager
def repeating(step: Callable[[], object]) -> Iterator[None]:
    """The pause leaves the doctor some of the CPU."""
    enough = threading.Event()

    def repeat() -> None:
        while not enough.wait(0.1):
            step()

    thread = Background(repeat)
    try:
        yield
    finally:
        enough.set()
        thread.result()


def reset_once(link: Link) -> None:
    counters = info.Counters()
    module.reset(*link.hosts)
    counters.wait_for("conn_reset")
    traffic.ping(link.sock, link.peer[0])


@case(native, two_kernels)
def flapping_link(node: Node) -> None:
    """The resets go on while both nodes look, so that a slow host changes nothing."""
    module.restart_both(node)
    link = traffic.establish(node, node.link())
    for _ in range(3 if node.first else 0):
        reset_once(link)
    node.sync()
    expect_health(node.peer_host, "links-steady")
    node.sync()
    if node.first:
        reset_once(link)
    with repeating(lambda: reset_once(link)) if node.first else nullcontext():
        node.sync()
        ends = f"from {node.host} to {node.peer_host}"
        patient = f"{LONG_WAIT} {LONG_WATCH}"
        expect_outage([node.peer_host], "link-flapping", ends, "dropped 4 times", flags=patient)
        if node.first:
            expect_health(lab.LOOPBACK, "peer-answers")
            expect_health(LONG_WATCH, "flapping-unknown", root=False)
        node.sync()
    node.close_sockets()
    module.restart_both(node)


@case(native, any_fabric, two_kernels, seconds=90)
def flapping_link_settles(node: Node) -> None:
    module.restart_both(node)
    link = traffic.establish(node, node.link())
    if node.first:
        for _ in range(4):
            reset_once(link)
        expect_failure("", "link-flapping", "reset on request", "stop the program")
    node.sync()
    line = programs.path("rdsctl") + " doctor"
    check.wait_until(lambda: lab.attempt(line).returncode == 0)
    expect_health(node.peer_host, "link-flapped")
    node.sync()
    node.close_sockets()
    module.restart_both(node)


@case(native, any_fabric, two_kernels)
def peer_that_was_away_is_no_flapping_link(node: Node) -> None:
    """Failed attempts fill the history too. They are an outage only while they go on."""
    module.restart_both(node)
    link = traffic.establish(node, node.link())
    node.sync()
    if not node.first:
        node.close_sockets()
        module.unload()
        node.sync()
        node.sync()
        module.load()
        node.bind()
        return
    node.sync()
    link.sock.sendto(b"", (node.peer_host, 0))
    check.wait_until(lambda: query("conns -i")[0]["details"]["failures"] >= 4)
    expect_failure(GLANCE, "peer-not-listening", f"Messages waiting for it at {node.host}: 1")
    node.sync()
    link.sock.recv(1)
    expect_health("", "links-steady")


@case(native, any_fabric, two_kernels)
def reader_that_has_stopped(node: Node) -> None:
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    node.sync()
    if not node.first:
        node.hear()
        traffic.send_one(link, b"first")
        check.wait_until(lambda: not sockets.has_unacknowledged(link.sock))
        node.sync()
        node.hear()
        congestion.fill(link)
        node.sync()
        node.hear()
        traffic.send_one(link, b"last")
        return
    port = f"Port {link.sock.getsockname()[1]} of {node.host}"

    def read() -> None:
        os.kill(os.getpid(), signal.SIGSTOP)
        while link.sock.recv(congestion.LIMIT) != b"last":
            pass

    reader = Child(link.sock, lambda: lab.write("/proc/self/comm", "idler"), read)
    os.waitpid(reader.pid, os.WUNTRACED)
    name, cure = rf"idler\n({reader.pid})", f"kill -CONT {reader.pid}"
    node.tell()
    node.sync()
    expect_failure(GLANCE, "reader-stopped", port, cure)
    node.tell()
    node.sync()
    expect_outage([node.peer_host, node.host], "port-congested", port, cure)
    expect_in(rdsctl(f"doctor {GLANCE}", status=1), name)
    expect_failure(GLANCE, "port-congested", "only root can name", root=False)
    expect_health(lab.LOOPBACK, "queues-move")
    os.kill(reader.pid, signal.SIGCONT)
    expect_health(LONG_WATCH)
    node.tell()
    reader.wait()


@case(native, any_fabric, local=True)
def reader_that_is_busy_or_has_room(node: Node) -> None:
    sender, receiver = node.bind(), node.bind()
    sender.sendto(b"", receiver.getsockname())
    traffic.ping(sender, node.host)
    expect_health("-w 0.2", "port-unread")

    # It takes the reader minutes to get below half of this limit.
    for _ in range(2000):
        sender.sendto(bytes(16), receiver.getsockname())
    traffic.ping(sender, node.host)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
    sender.sendto(b"", receiver.getsockname())
    traffic.ping(sender, node.host)
    expect_failure(GLANCE, "port-congested", f"({os.getpid()})", "Get it reading")
    with repeating(lambda: receiver.recv(16)):
        expect_health(LONG_WATCH, "port-busy")
        expect_health(f"{LONG_WATCH} {node.host}", "port-busy")


def failures(arguments: str, root: bool = True) -> dict[str, str]:
    found = query(f"doctor {arguments}", status=1, root=root)
    failed = (each for each in found if each["verdict"] == "fail")
    return {each["code"]: f"{each['message']} {each['advice']}" for each in failed}


def stall_on_a_dead_peer(link: Link) -> Background[str]:
    """A server that answers its clients in turn, and so never gets to the one that is alive.

    Its result is that of the send that blocks.
    """
    sockets.set_send_buffer(link.sock, SEND_BUFFER)
    for _ in range(SEND_BUFFER // KIB):
        link.sock.sendto(bytes(KIB), (ABSENT, 4000))

    def serve() -> str:
        code = None
        try:
            link.sock.sendto(bytes(KIB), (ABSENT, 4000))
        except OSError as error:
            code = error.errno
        traffic.send_one(link, b"at last")
        return check.errno_name(code)

    server = Background(serve)
    server.wait_until_asleep()
    return server


@case(native, any_fabric, two_kernels)
def send_buffer_full_for_a_dead_peer(node: Node) -> None:
    link = traffic.establish(node, node.link())
    if not node.first:
        traffic.receive_one(link, b"at last")
        return
    server = stall_on_a_dead_peer(link)
    words = ["{}:{}".format(*link.sock.getsockname()), f"messages for {ABSENT}"]
    words += [f"of {SEND_BUFFER} bytes", "RDS_CANCEL_SENT_TO", f"rdsctl forget {ABSENT}"]
    expect_failure(f"{GLANCE} {node.peer_host}", "send-buffer-full", f"({os.getpid()})", *words)
    for arguments, root in ((BRIEF, True), (BRIEF, False), (f"{BRIEF} {ABSENT}", True)):
        expect_in(failures(arguments, root)["send-buffer-full"], *words)
    expect_in(rdsctl(f"doctor {BRIEF}", status=1), "FAIL  The send buffer of")
    check.that(not server.done, "the server is still stuck")

    sockets.cancel(link.sock, (ABSENT, 4000))
    check.equal(server.result(), "success", "what the blocked send returns")
    check.that("send-buffer-full" not in failures(BRIEF), "one message does not fill the buffer")
    sockets.cancel(link.sock, (ABSENT, 4000))
    expect_health(node.peer_host, "queues-move")
    expect_health("", "queues-move")


@case(native, any_fabric, two_kernels)
def send_buffer_full_for_a_live_peer(node: Node) -> None:
    link = traffic.establish(node, node.link(sndbuf=SEND_BUFFER))
    if not node.first:
        while link.sock.recv(SEND_BUFFER):
            pass
        return
    enough = threading.Event()

    def stream() -> None:
        while not enough.is_set():
            traffic.send_one(link, bytes(SEND_BUFFER))
        traffic.send_one(link, b"")

    sender = Background(stream)
    expect_health(LONG_WATCH, "queues-move")
    enough.set()
    sender.result()
