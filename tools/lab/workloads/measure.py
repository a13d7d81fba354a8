# SPDX-License-Identifier: GPL-2.0
"""What "make bench" runs in the guests. Usage: measure.py solo|pair ADDRESS...

Guest 1 follows the orders that the host leaves in the share as order.0, order.1 and so on, and
prints a line of JSON for each. Guest 2 runs the servers, and the probes that guest 1 asks for.
The addresses are those that guest 1 takes on when it has to stand for several hosts.
"""

import fcntl
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import calls
import probes

SELF, PEER = os.environ["RDS_SELF"], os.environ["RDS_PEER"]
# workloads/sampler.c records while this exists.
SAMPLING = probes.SHARE / "sampling"
PROBE_PORT = 18636
SIOCRDSSETTOS = 0x89E0
POLL_SECONDS = 0.1
SETTLE_SECONDS = 0.5
PATIENCE_SECONDS = 300


class Guests:
    """Runs a probe in every guest."""

    def __init__(self, *, solo: bool) -> None:
        self._peer = None if solo else reach(PEER, PROBE_PORT).makefile("rw")

    def probe(self, name: str, *arguments: int) -> list[Any]:
        if not self._peer:
            return [getattr(probes, name)(*arguments)]
        print(json.dumps([name, *arguments]), file=self._peer, flush=True)
        return [getattr(probes, name)(*arguments), json.loads(self._peer.readline())]


def reach(host: str, port: int) -> socket.socket:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return socket.create_connection((host, port))
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(POLL_SECONDS)


def serve_probes() -> None:
    with socket.create_server((SELF, PROBE_PORT)) as listener:
        connection = listener.accept()[0]
    for name, *arguments in map(json.loads, connection.makefile()):
        connection.sendall(f"{json.dumps(getattr(probes, name)(*arguments))}\n".encode())


def connect(tos: int, source: str = SELF) -> None:
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as ping:
        ping.bind((source, 0))
        fcntl.ioctl(ping, SIOCRDSSETTOS, bytes([tos]))
        ping.settimeout(PATIENCE_SECONDS)
        ping.sendto(b"", (PEER, 0))
        ping.recv(1)


def configure(commands: str, *options: str) -> None:
    subprocess.run(["ip", *options, "-batch", "-"], input=commands, text=True, check=True)


def move_peer_away() -> list[str]:
    """Within a namespace, RDS does without TCP. Returns what runs a command in the peer's."""
    configure(
        f"""link delete {os.environ["RDS_NETDEV"]}
        netns add far
        link add near mtu 9000 type veth peer name far mtu 9000 netns far
        address add {SELF}/24 dev near
        link set near up"""
    )
    configure(f"address add {PEER}/24 dev far\nlink set far up\nlink set lo up", "-netns", "far")
    there = ["nsenter", "--net=/run/netns/far"]
    # rds_rust listens there only while it has a socket.
    keeper = "import signal, socket as s; _ = s.socket(s.AF_RDS, s.SOCK_SEQPACKET); signal.pause()"
    subprocess.Popen([*there, "python3", "-c", keeper])
    return there


def start(command: list[str]) -> subprocess.Popen[bytes]:
    limited = ["timeout", "--verbose", str(PATIENCE_SECONDS), *command]
    return subprocess.Popen(limited, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, bufsize=0)


def finish(process: subprocess.Popen[bytes], earlier_output: bytes = b"") -> str:
    output = process.communicate()[0]
    if process.returncode != 0:
        raise subprocess.SubprocessError((earlier_output + output).decode().strip())
    return output.decode()


def load(
    guests: Guests,
    command: list[str],
    *,
    announces: bool = False,
    traced: str = "",
    sampled: bool = False,
    busy_read: int = 0,
) -> dict[str, Any]:
    """If the command announces the end of its setting up, the counts start there."""
    guests.probe("set_busy_read", busy_read)
    trace = calls.Trace(traced) if traced else None
    process = start(command) if announces else None
    announcement = process.stdout.readline() if process and process.stdout else b""
    before = guests.probe("counters")
    if trace:
        trace.start()
    if sampled:
        SAMPLING.touch()
    output = finish(process or start(command), announcement)
    if sampled:
        SAMPLING.unlink()
    counts = trace.finish() if trace else {}
    rises = [
        {name: new[name] - old[name] for name in new}
        for old, new in zip(before, guests.probe("counters"), strict=True)
    ]
    return {"output": output, "counters": rises, **counts}


def footprint(
    guests: Guests, command: list[str], source: str, tos: int, idle: float
) -> dict[str, Any]:
    """What a new connection adds in each guest, before and after the command has used it."""

    def kib_after(seconds: float) -> list[int]:
        time.sleep(seconds)
        return guests.probe("kernel_kib")

    if source != SELF:
        where = f"dev {os.environ['RDS_NETDEV']}"
        configure(f"address add {source}/24 {where}\nroute replace {PEER} {where} src {source}")
    guests.probe("empty_pools")
    without = kib_after(SETTLE_SECONDS)
    connect(tos, source)
    unused = kib_after(SETTLE_SECONDS)
    finish(start(command))
    return {"without": without, "unused": unused, "used": kib_after(idle)}


def probe(guests: Guests, name: str) -> dict[str, Any]:
    return {"results": guests.probe(name)}


def add_hosts(_: Guests) -> dict[str, Any]:
    """As guest/init adds the peer's address to a guest that is alone."""
    device = os.environ["RDS_NETDEV"]
    commands = "".join(
        f"address replace {address}/24 dev {device}\n"
        f"route replace local {address} dev {device} src {SELF} table local\n"
        for address in sys.argv[2:]
    )
    configure(commands)
    # The device learns of them in the background.
    time.sleep(SETTLE_SECONDS)
    return {}


@functools.cache
def serve_locally(guests: Guests) -> dict[str, Any]:
    """Start a server in guest 1, on the first of its further addresses."""
    add_hosts(guests)
    subprocess.Popen(["./rdsctl", "bench", "serve", sys.argv[2]])
    return {}


def follow_orders(guests: Guests) -> None:
    actions: dict[str, Callable[..., dict[str, Any]]] = {
        "load": load,
        "footprint": footprint,
        "probe": probe,
        "add_hosts": add_hosts,
        "serve_locally": serve_locally,
    }
    # So that no sample includes connecting.
    connect(0)
    print(json.dumps({}))
    for path in (probes.SHARE / f"order.{number}" for number in itertools.count()):
        while not path.exists():
            time.sleep(POLL_SECONDS)
        order = json.loads(path.read_text())
        if not order:
            return
        try:
            answer = actions[order.pop("action")](guests, **order)
        except (OSError, subprocess.SubprocessError) as error:
            answer = {"error": str(error)}
        print(json.dumps(answer))


def main() -> None:
    solo = sys.argv[1] == "solo"
    second = os.environ["RDS_GUEST"] == "2"
    # The share is uncached, so a program there would be read again for every sample.
    os.chdir(shutil.copytree("programs", "/tmp/programs"))
    os.environ["LD_PRELOAD"] = str(Path("qperf_clock.so").resolve())
    for limit in ("rmem_max", "wmem_max"):
        Path("/proc/sys/net/core", limit).write_text(str(1 << 30))
    if solo or second:
        there = move_peer_away() if solo and os.environ["RDS_PROVIDER"] == "tcp" else []
        subprocess.Popen([*there, "qperf"], stdout=subprocess.DEVNULL)
        subprocess.Popen([*there, "./rdsctl", "bench", "serve", SELF if second else PEER])
    if second:
        serve_probes()
    else:
        follow_orders(Guests(solo=solo))


if __name__ == "__main__":
    main()
