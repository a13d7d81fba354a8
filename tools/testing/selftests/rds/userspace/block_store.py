# SPDX-License-Identifier: GPL-2.0
"""The block store of samples/rust: its server in guest 2, and its clients in guest 1."""

import random
import signal
import socket
import struct
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from conformance.pins import balanced
from lib import abi, check, info, lab, memory, module, queues, traffic, wire
from lib.case import case
from lib.config import in_lab, native
from lib.node import Node
from userspace import programs
from userspace.samples import PORT, each_module_and_fabric

BLOCK = 64 * 1024
BLOCKS = 64
# Each client has so many blocks, and a request under way for each.
SHARE = 2
# No request of a case that passes takes this long.
NEVER_MS = 600_000
TIMED_OUT = "timed out"
REFUSED = "the peer refused the RDMA transfer"


class Program:
    """A server or a client. Its output goes to files, so it never waits for the case to read."""

    def __init__(self, stack: ExitStack, arguments: str, timeout_ms: int) -> None:
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        line = programs.command(f"rust_block_store --timeout {timeout_ms} {arguments}")
        with open(self.directory / "out", "w") as out, open(self.directory / "log", "w") as log:
            self.process = subprocess.Popen(line, stdin=subprocess.PIPE, stdout=out, stderr=log)
        stack.enter_context(self.process)
        stack.callback(self.process.kill)

    def lines(self, name: str = "out") -> list[str]:
        return (self.directory / name).read_text().split("\n")[:-1]

    def complaints(self) -> set[str]:
        return {line.rpartition(": ")[2] for line in self.lines("log")}

    def wait_for(self, lines: int = 0, complaint: str = "") -> None:
        def has_come() -> bool:
            check.that(self.process.poll() is None, f"it is running: {self.lines('log')}")
            return len(self.lines()) >= lines and (not complaint or complaint in self.complaints())

        check.wait_until(has_come)


class Client(Program):
    """It prints a line for each round in which it has written its blocks and read them back."""

    def __init__(self, stack: ExitStack, node: Node, index: int, timeout_ms: int) -> None:
        self.first = index * SHARE
        where = f"{node.host} {node.peer_host}:{PORT}"
        super().__init__(stack, f"verify {where} {self.first} {SHARE}", timeout_ms)

    def kill(self) -> tuple[int, list[int]]:
        """Returns its first block, and the rounds that its blocks may be of."""
        self.process.kill()
        self.process.wait()
        return self.first, [len(self.lines()), len(self.lines()) + 1]

    def finish(self) -> tuple[int, list[int]]:
        self.process.communicate()
        check.equal(self.process.returncode, 0, f"status after {self.lines('log')}")
        return self.first, [len(self.lines())]


class Server(Program):
    def __init__(self, stack: ExitStack, node: Node, timeout_ms: int) -> None:
        self.disk = stack.enter_context(tempfile.NamedTemporaryFile())  # noqa: SIM115
        self.disk.truncate(BLOCKS * BLOCK)
        self.pinned = memory.pinned_pages()
        super().__init__(stack, f"serve {node.host}:{PORT} {self.disk.name}", timeout_ms)
        self.wait_for(lines=1)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        stat = f"/proc/{self.process.pid}/stat"
        check.wait_until(lambda: lab.read(stat).split()[2] == "T")
        yield
        self.process.send_signal(signal.SIGCONT)

    def block(self, number: int) -> bytes:
        with open(self.disk.name, "rb") as disk:
            disk.seek(number * BLOCK)
            return disk.read(BLOCK)

    def expect(self, results: list[tuple[int, list[int]]]) -> None:
        """Each block is whole and has lost no write, and the server holds nothing for the dead."""
        check.wait_until(lambda: memory.pinned_pages() == self.pinned)
        self.wait_for()
        for first, rounds in results:
            for number in range(first, first + SHARE):
                whole = [contents(number, each) for each in rounds]
                check.that(self.block(number) in whole, f"block {number} is of a round in {rounds}")


def contents(block: int, round_number: int) -> bytes:
    if round_number == 0:
        return bytes(BLOCK)
    first = block << 40 | round_number << 16
    return struct.pack(f">{BLOCK // 8}Q", *range(first, first + BLOCK // 8))


def go_on(clients: list[Client]) -> None:
    """Each completes a round that begins after this call does."""
    for client, done in [(client, len(client.lines())) for client in clients]:
        client.wait_for(lines=done + 2)


def client_ports() -> set[int]:
    rows = info.sockets_of(abi.INFO_SOCKETS)
    return {socket.ntohs(own) for _, _, _, own, peer, _, _ in rows if socket.ntohs(peer) == PORT}


def unread_from() -> list[int]:
    """The client's port of each request that the server has yet to read."""
    return [each.remote[1] for each in queues.of_port(PORT, abi.INFO_RECV_MESSAGES)]


@case(native, in_lab, seconds=90)
@balanced
def serves_through_kills_and_cuts(node: Node) -> None:
    """No request of a client that lives may fail, or even be repeated."""
    kills_and_cuts(node, survivors=3, faults=1)


@case(native, in_lab, debug=True, seconds=240)
@balanced
def outlasts_many_kills_and_cuts(node: Node) -> None:
    kills_and_cuts(node, survivors=node.scaled(16, 3), faults=node.scaled(3, 1))


def kills_and_cuts(node: Node, survivors: int, faults: int) -> None:
    with ExitStack() as stack:
        if not node.first:
            server = Server(stack, node, NEVER_MS)
            node.tell()
            for _ in range(faults):
                resume_on_a_cut_wire(node, server)
            server.expect(node.hear())
            check.equal(server.complaints(), {REFUSED}, "what the server has logged")
            return
        node.hear()
        indexes = iter(range(BLOCKS // SHARE))

        def start() -> Client:
            return Client(stack, node, next(indexes), NEVER_MS)

        clients, results = [start() for _ in range(survivors)], []
        for _ in range(faults):
            busy = start()
            go_on([*clients, busy])
            results.append(busy.kill())
            module.reset(node.host, node.peer_host)
            go_on(clients)
            results.append((kill_before_it_is_served(node, start).first, [0]))
        go_on(clients)
        results += [client.finish() for client in clients]
        check.equal([client.lines("log") for client in clients], [[]] * survivors, "failures")
        node.tell(results)


def kill_before_it_is_served(node: Node, start: Callable[[], Client]) -> Client:
    """Guest 1's half of `resume_on_a_cut_wire`."""
    node.tell()
    node.hear()
    others, client = client_ports(), start()
    check.wait_until(lambda: client_ports() - others)
    node.tell(*client_ports() - others)
    node.hear()
    client.kill()
    node.tell()
    node.hear()
    return client


def resume_on_a_cut_wire(node: Node, server: Server) -> None:
    """The server finds the requests of a dead client among others, and its transfers are lost."""
    node.hear()
    with ExitStack() as cut:
        with server.stopped():
            node.tell()
            port = node.hear()
            check.wait_until(lambda: unread_from().count(port) == SHARE)
            node.tell()
            node.hear()
            cut.enter_context(wire.cut())
        check.wait_until(lambda: not unread_from() and memory.pinned_pages() > server.pinned)
    node.tell()


@case(native, in_lab, seconds=120)
@balanced
def outlasts_a_cut_that_times_requests_out(node: Node) -> None:
    traffic.establish(node, node.link())
    with ExitStack() as stack:
        if node.first:
            node.hear()
            clients = [Client(stack, node, index, 3000) for index in range(4)]
            go_on(clients)
            node.sync()
            node.hear()
            for client in clients:
                client.wait_for(complaint=TIMED_OUT)
            go_on(clients)
            node.tell([client.finish() for client in clients])
            return
        server = Server(stack, node, 5000)
        node.tell()
        node.sync()
        with ExitStack() as cut:
            with server.stopped():
                check.wait_until(unread_from)
                cut.enter_context(wire.cut())
            server.wait_for(complaint=TIMED_OUT)
            # It frees the buffers without a word from the clients.
            check.wait_until(lambda: memory.pinned_pages() == server.pinned)
        node.tell()
        server.expect(node.hear())


@case(each_module_and_fabric)
def commands_and_bad_input(node: Node) -> None:
    data = random.Random(0).randbytes(BLOCK - 1)
    if not node.first:
        with ExitStack() as stack:
            server = Server(stack, node, NEVER_MS)
            node.sync()
            node.hear()
            check.same_bytes(server.block(7), data + b"\0", "the block on the disk")
            check.equal(server.complaints(), {"not a request"}, "what the server has logged")
        return

    def run(command: str, block: int, given: bytes = b"", port: int = PORT) -> tuple[bytes, str]:
        line = f"rust_block_store {command} {node.host} {node.peer_host}:{port} {block}"
        done = subprocess.run(programs.command(line), input=given, capture_output=True, check=False)
        check.equal(done.returncode, 1 if done.stderr else 0, f"status of {line}")
        return done.stdout, done.stderr.decode()

    node.sync()
    node.bind().sendto(b"rubbish", (node.peer_host, PORT))
    check.equal(run("write", 7, data), (b"", ""))
    check.equal(run("write", 7, bytes(BLOCK + 1))[1], f"a block holds only {BLOCK} bytes\n")
    check.same_bytes(run("read", 7)[0], data + b"\0", "the block that was read")
    check.equal(run("read", BLOCKS), (b"", "the store has no such block\n"))
    programs.expect_in(run("--timeout 200 read", 7, port=PORT + 1)[1], TIMED_OUT)
    programs.expect_in(run("erase", 7)[1], "usage:")
    node.tell()
