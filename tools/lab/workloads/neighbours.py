# SPDX-License-Identifier: GPL-2.0
"""An echo's round trips beside a neighbour. Usage: neighbours.py serve | NEIGHBOUR SECONDS

The neighbour is a process of the lowest priority on the echo's connection, so what delays the echo
is the kernel's work and the queue that they share. The round trips are printed in nanoseconds.
"""

import ctypes
import errno
import json
import mmap
import os
import select
import signal
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Callable

import stream

SELF, PEER = os.environ["RDS_SELF"], os.environ["RDS_PEER"]
ECHO, PAUSED, SINK, LENDER = range(4100, 4104)
SOL_RDS, RDMA_ARGS, RDMA_MAP, WRITE = 276, 1, 3, 0x01
BULK = 64 << 10
REGION = 256 << 10
INTERVAL_SECONDS = 0.002
PATIENCE_SECONDS = 60

Ready = Callable[[], object]


def bound(port: int = 0, buffer: int = 0) -> socket.socket:
    sock = stream.bound(SELF, port)
    if buffer:
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer)
    return sock


def address_of(memory: mmap.mmap) -> int:
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def start(work: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    os.nice(19)
    work()
    os._exit(0)


def kill(pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != -signal.SIGKILL:
        sys.exit("a neighbour has ended by itself")


def sink() -> None:
    sock, buffer = bound(SINK), bytearray(BULK)
    while True:
        sock.recv_into(buffer)


def lend() -> None:
    sock, memory = bound(LENDER), mmap.mmap(-1, REGION)
    request = struct.pack("4Q", address_of(memory), REGION, 0, WRITE)
    while True:
        sock.sendmsg([b""], [(SOL_RDS, RDMA_MAP, request)], 0, sock.recvfrom(1)[1])


def serve() -> None:
    start(sink)
    start(lend)
    echo, paused = bound(ECHO), bound(PAUSED)
    print("ready", flush=True)
    while True:
        message, source = echo.recvfrom(64)
        if message == b"start":
            paused.close()
            paused = bound(PAUSED)
        echo.sendto(message, source)


def alone(ready: Ready) -> None:
    ready()
    signal.pause()


def paused_reader(ready: Ready) -> None:
    senders = [bound(buffer=4 << 20) for _ in range(24)]
    for sock in senders:
        try:
            while True:
                sock.sendto(bytes(BULK), socket.MSG_DONTWAIT, (PEER, PAUSED))
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.ENOBUFS):
                raise
    alone(ready)


def flood(ready: Ready) -> None:
    sock, message = bound(buffer=1 << 20), bytes(BULK)
    ready()
    while True:
        sock.sendto(message, (PEER, SINK))


def churn(ready: Ready) -> None:
    queued = bound(buffer=8 << 20)
    for _ in range(20_000):
        queued.sendto(bytes(64), ("192.0.2.99", SINK))
    ready()
    while True:
        with bound() as sock:
            sock.sendto(bytes(64), ("192.0.2.99", SINK))


def killed(ready: Ready) -> None:
    sock, memory = bound(), mmap.mmap(-1, REGION)
    sock.sendto(b"", (PEER, LENDER))
    (cookie,) = struct.unpack("Q", sock.recvmsg(1, 64)[1][0][2])
    vector = (ctypes.c_uint64 * 2)(address_of(memory), REGION)
    request = struct.pack("7Q", cookie, 0, REGION, ctypes.addressof(vector), 1, WRITE, 0)

    def write_and_die() -> None:
        own = bound()
        for _ in range(4):
            own.sendmsg([b""], [(SOL_RDS, RDMA_ARGS, request)], 0, (PEER, SINK))
        os.kill(os.getpid(), signal.SIGKILL)

    ready()
    while os.waitstatus_to_exitcode(os.waitpid(start(write_and_die), 0)[1]) == -signal.SIGKILL:
        time.sleep(0.1)


def absent_peers(ready: Ready) -> None:
    subprocess.run(["ip", "route", "replace", "198.18.0.0/24", "via", PEER], check=True)
    sock = bound()
    for index in range(200):
        sock.sendto(b"", (f"198.18.0.{index + 1}", SINK))
    alone(ready)


NEIGHBOURS = {
    work.__name__: work for work in (alone, paused_reader, flood, churn, killed, absent_peers)
}


def round_trip(sock: socket.socket, message: bytes = bytes(64)) -> int:
    begun = time.monotonic_ns()
    sock.sendto(message, (PEER, ECHO))
    if not select.select([sock], [], [], PATIENCE_SECONDS)[0]:
        sys.exit(f"the echo has not answered in {PATIENCE_SECONDS} s")
    sock.recv(len(message))
    return time.monotonic_ns() - begun


def measure(neighbour: str, seconds: float) -> list[int]:
    here, there = socket.socketpair()
    with bound() as sock:
        round_trip(sock, b"start")
    pid = start(lambda: NEIGHBOURS[neighbour](lambda: there.send(b"!")))
    try:
        there.close()
        here.recv(1)
        sock, times = bound(), []
        # This one waits for what the neighbour has queued in setting up.
        round_trip(sock)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            times.append(round_trip(sock))
            time.sleep(INTERVAL_SECONDS)
    finally:
        kill(pid)
    return times


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        serve()
    print(json.dumps(measure(sys.argv[1], float(sys.argv[2]))))
