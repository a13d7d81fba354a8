# SPDX-License-Identifier: GPL-2.0
"""Every sample as a client in guest 1 and as a server in guest 2, across languages."""

import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lib import addresses, check, info
from lib.case import case
from lib.config import Config, in_lab, native, siw
from lib.node import Node
from userspace import programs
from userspace.programs import each_module, native_rxe

PORT = 4000
# Samples of one name speak one protocol.
REQUEST = ("rds_request", "python_request", "rust_request")
CONGESTION = ("rds_congestion", "python_congestion", "rust_congestion")
RDMA = ("rds_rdma", "rust_rdma")
ECHO = ("rds_send", "rds_receive", "rust_tokio_echo")
RELEASED = ("congestion", "manual", "rdma", "request", "tokio_echo")
CONGESTION_LIMIT = 16 * 1024

Program = subprocess.Popen[str]


def each_module_and_fabric(config: Config) -> bool:
    """Needs two machines, with rds_rust on the remote one."""
    return each_module(config) or (native(config) and in_lab(config))


def each_module_once(config: Config) -> bool:
    """Needs two machines, with rds_rust on the remote one.

    In the lab, rds_rust has its turn on siw, where the other suites have the least to do.
    """
    if not in_lab(config):
        return each_module(config)
    return siw(config) or (each_module(config) and not native(config))


def pairs(node: Node, names: tuple[str, ...]) -> Iterator[str]:
    """This guest's command lines, such that each sample is served by the next."""
    if node.first:
        return (f"{name} {PORT} {node.host} {node.peer_host}" for name in names)
    return (f"{name} {PORT} {node.host}" for name in names[1:] + names[:1])


@contextmanager
def started(line: str) -> Iterator[Program]:
    with subprocess.Popen(programs.command(line), stdout=subprocess.PIPE, text=True) as program:
        try:
            yield program
        finally:
            program.kill()


def expect_line(server: Program, words: str) -> None:
    programs.expect_in(server.stdout.readline() if server.stdout else "", words)


def expect_output(client: Program, pattern: str) -> None:
    output = client.communicate()[0]
    check.that(re.fullmatch(pattern, output), f"{client.args!r} prints {pattern!r}:\n{output}")
    check.equal(client.returncode, 0, "status")


def exchange(node: Node, line: str, client_prints: str, server_prints: str = "") -> None:
    if node.first:
        node.hear()
        with started(line) as client:
            expect_output(client, client_prints)
        node.tell()
        return
    with started(line) as server:
        expect_line(server, "listening on")
        node.tell()
        node.hear()
        if server_prints:
            expect_line(server, server_prints)


@case(native_rxe, in_lab, local=True)
def none_is_left_out(node: Node) -> None:
    others = {"rdsctl", "guest_checks", "cases.tar", "installed"}
    others.update(f"released_{name}" for name in RELEASED)
    built = {path.name for path in programs.BUILT.iterdir()} - others
    check.equal(built, {*REQUEST, *CONGESTION, *RDMA, *ECHO, "rust_block_store"}, "samples")


@case(each_module_once)
def request(node: Node) -> None:
    for line in pairs(node, REQUEST):
        exchange(node, line, "".join(f"{n} squared is {n * n}\n" for n in range(1, 6)))


@case(each_module_and_fabric)
def rdma(node: Node) -> None:
    for line in pairs(node, RDMA):
        exchange(node, line, "the page holds: written by RDMA\n", "succeeded")


@case(each_module_once)
def echo(node: Node) -> None:
    send = f"rds_send {node.host} {node.peer_host} {PORT} one two"
    line = send if node.first else f"rds_receive {node.host} {PORT}"
    exchange(node, line, "echoed: one\nechoed: two\n", ": one\n")
    for line in pairs(node, ("rust_tokio_echo",)):
        exchange(node, line, "100 datagrams came back in order\n")


@case(each_module_once)
def congestion(node: Node) -> None:
    """The server is stopped until the client has been refused, however slow the client is."""
    for line in pairs(node, CONGESTION):
        if node.first:
            node.hear()
            counters = info.Counters()
            with started(line) as client:
                counters.wait_for("cong_send_error")
                node.tell()
                update = rf"congestion cleared(: mask {1 << PORT % 64:#x})?\n"
                expect_output(client, f"({update})+the server got 100 of 100\n")
            node.tell()
            continue
        with started(line) as server:
            expect_line(server, "listening on")
            check.wait_until(has_small_buffer)
            server.send_signal(signal.SIGSTOP)
            node.sync()
            server.send_signal(signal.SIGCONT)
            node.hear()


def has_small_buffer() -> bool:
    return bool(programs.query(f"sockets {PORT}")[0]["receive_limit"] == CONGESTION_LIMIT)


@case(native_rxe)
def released(node: Node) -> None:
    """The samples of release 0.1.0, built with today's crate."""
    for name, output in (
        ("request", "".join(f"{n} squared is {n * n}\n" for n in range(1, 6))),
        ("rdma", "the page holds: written by RDMA\n"),
        ("tokio_echo", "100 datagrams came back in order\n"),
        ("congestion", "(congestion cleared\n)*the server got 100 of 100\n"),
    ):
        exchange(node, next(pairs(node, (f"released_{name}",))), output)


@case(each_module_and_fabric)
def crate(node: Node) -> None:
    if node.first:
        for host in (node.host, addresses.ipv6()):
            check.equal(programs.run(f"guest_checks {host}").stdout, "all checks passed\n")
