# SPDX-License-Identifier: GPL-2.0
"""siw's listeners are TCP sockets, and clients that know nothing of iWARP connect to them too.

Guest 1 listens and guest 2 is the client. These cases can crash a kernel whose siw is not fixed.
"""

import socket
import struct

from faults import frames
from faults.kernel_log import KernelLog
from lib import addresses, check, device, lab, traffic
from lib.case import case
from lib.config import in_lab, native, siw
from lib.node import Node

PORTS = {socket.AF_INET: frames.PORT, socket.AF_INET6: 16385}
HALF_A_HEADER = b"MPA ID Req"
# It promises 64 bytes of private data.
HEADER = b"MPA ID Req Frame\x10\x02\x00\x40"
PROBES = (b"", HALF_A_HEADER, HEADER + bytes(8), HEADER + bytes(64), b"GET / HTTP/1.0\r\n" * 4)
ABORT = struct.pack("ii", 1, 0)
REVIVED = "was aborted, listening again"


def listening_ends(node: Node) -> list[tuple[str, int]]:
    """Called by both guests. The peer's address and port for each family."""
    links = [node.link(), node.link(addresses.ipv6())]
    return [(link.peer[0], PORTS[link.sock.family]) for link in links]


def expect_new_connections(node: Node) -> None:
    """Guest 1 says nothing until it is spoken to, so only its listeners can make the links."""
    for host in (addresses.fresh(), addresses.fresh6()):
        traffic.round_trip(node.link(host), asking=not node.first)
    node.sync()


def probe(end: tuple[str, int], data: bytes, abort: bool) -> None:
    with socket.create_connection(end) as client:
        if abort:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, ABORT)
        client.sendall(data)


def stall(end: tuple[str, int], data: bytes) -> socket.socket:
    """Each byte is a segment, and so an event for siw."""
    client = socket.create_connection(end)
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in data:
        client.send(bytes([byte]))
    return client


def open_at_listeners() -> list[str]:
    ports = " or ".join(f"sport = :{port}" for port in PORTS.values())
    return lab.output(f"ss -Htn state established state close-wait {ports}").splitlines()


@case(native, siw, in_lab, debug=True)
def health_checks_are_harmless(node: Node) -> None:
    log, ends = KernelLog(), listening_ends(node)
    if not node.first:
        for end in ends:
            for data in PROBES * node.scaled(8, 3):
                probe(end, data, abort=False)
                probe(end, data, abort=True)
    node.sync()
    expect_new_connections(node)
    if node.first:
        check.equal(log.lines_with(REVIVED), [], "listeners that died")
        # The device's list would hide a leaked endpoint from kmemleak.
        device.remove()
        device.add()


@case(native, siw, in_lab, debug=True)
def stalled_clients_hold_nothing_up(node: Node) -> None:
    ends = listening_ends(node)

    def stall_all() -> list[socket.socket]:
        beginnings = () if node.first else (b"", HALF_A_HEADER, HEADER + bytes(8)) * 3
        clients = [stall(end, data) for end in ends for data in beginnings]
        node.sync()
        return clients

    clients = stall_all()
    expect_new_connections(node)
    # siw may have timed the first ones out by now.
    clients += stall_all()
    if node.first:
        device.remove()
        check.equal(open_at_listeners(), [], "connections that outlived the device")
        lab.run("rmmod siw")
    node.sync()
    for client in clients:
        client.close()
    node.sync()
    if node.first:
        device.add()


@case(native, siw, in_lab, debug=True)
def a_killed_listener_comes_back(node: Node) -> None:
    log = KernelLog()
    listening_ends(node)
    if node.first:
        for port in PORTS.values():
            lab.run(f"ss --kill --listening --tcp sport = :{port}")
        check.wait_until(lambda: len(log.lines_with(REVIVED)) == len(PORTS))
    node.sync()
    expect_new_connections(node)
    if node.first:
        device.remove()
        device.add()
