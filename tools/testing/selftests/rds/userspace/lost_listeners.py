# SPDX-License-Identifier: GPL-2.0
"""Each way in which a listener can be gone, as the doctor of its node and of a peer finds it."""

import os
import socket

from datagram.listening import EXTRA, PORT6, SECOND, add_second_device, second_netdev, taken
from faults import connections
from faults.failure_modes import PATIENCE_MS
from faults.frames import PORT
from faults.kernel_log import KernelLog
from lib import addresses, check, device, info, lab, module, sysctl, traffic
from lib.abi import KIB
from lib.case import case
from lib.config import in_lab, native, rxe, siw
from lib.node import Node
from userspace.doctor import BRIEF, LONG_WAIT, expect_failure, expect_health
from userspace.outages import expect_outage, follow_advice


@case(native, siw, in_lab)
def port_is_taken(node: Node) -> None:
    """Another address that still listens does not make up for it."""
    addresses.ipv6()
    module.restart_both(node)
    if not node.first:
        node.sync()
        # The program accepts nothing, so the request is neither refused nor answered.
        sock, key = node.bind(), (node.host, node.peer_host, 0)
        sysctl.put("connect_timeout_ms", PATIENCE_MS)
        sock.sendto(b"", (node.peer_host, 0))
        connections.wait_for_phase(key, "Connecting")
        expect_outage(
            [node.peer_host], "no-rdma-answer", f"doctor -I {node.peer_host}", flags=BRIEF
        )
        node.sync()
        node.sync()
        expect_health(node.peer_host, "peer-listens")
        return
    module.unload()
    with socket.create_server(("0.0.0.0", PORT)):
        module.load()
        node.sync()
        words = (f"port {PORT} of {node.host}", f"({os.getpid()}) has the port", "Stop the program")
        expect_outage([node.peer_host], "not-listening", *words)
        expect_failure("", "not-listening", f"ss -tanp sport = {PORT}", root=False)
        node.sync()
    addresses.wait_until_usable(node.host)
    expect_health("", "device")
    node.sync()


@case(native, siw, in_lab)
def socket_was_aborted(node: Node) -> None:
    """The link stays up, so pings are answered. The module is not told, so binds succeed."""
    module.restart_both(node)
    if not node.first:
        node.sync()
        traffic.establish(node, node.link())
        for reason in ("nothing listens there", "another program answers there"):
            node.sync()
            expect_failure(f"{LONG_WAIT} {node.peer_host}", "peer-not-listening", reason)
            node.sync()
        node.sync()
        expect_health(node.peer_host, "peer-listens")
        return
    log = KernelLog()
    with socket.socket() as rival:
        # It shares the port at first, and keeps siw from listening again by ceasing to.
        device.remove()
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        rival.bind(("0.0.0.0", PORT))
        device.add()
        node.sync()
        traffic.establish(node, node.link())
        lab.run(f"ss --kill --listening --tcp sport = :{PORT6}")
        check.wait_until(lambda: log.lines_with("was aborted, listening again"))
        expect_health("", "device")
        expect_health("", "listener-unknown", root=False)

        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, False)
        lab.run(f"ss --kill --listening --tcp sport = :{PORT}")
        check.wait_until(lambda: log.lines_with("cannot listen again"))
        node.sync()
        expect_outage([node.peer_host], "not-listening", "no longer listens")
        expect_failure("", "not-listening", "no longer listens", root=False)
        node.sync()

        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        rival.listen()
        expect_failure("", "not-listening", f"({os.getpid()}) has the port")
        node.sync()
        with rival.accept()[0] as client:
            client.recv(KIB)
            client.sendall(b"HTTP/1.0 400 Bad Request\r\n")
        node.sync()
    follow_advice("not-listening", node.host)
    node.sync()
    expect_health(node.peer_host, "peer-listens")


@case(native, rxe, in_lab, local=True)
def port_is_taken_on_roce(node: Node) -> None:
    module.unload()
    with taken(node.host):
        module.load()
        expect_failure("", "not-listening", f"of {node.host},", "rdma resource show cm_id")
    addresses.wait_until_usable(node.host)
    expect_health("", "device")


@case(native, siw, in_lab, local=True)
def rdma_cm_gave_the_device_up(node: Node) -> None:
    """The port is free again by the time that the doctor looks, and the first device listens."""
    module.unload()
    module.load()
    counters = info.Counters()
    with second_netdev():
        lab.run(f"ip addr add {EXTRA}/32 dev {SECOND}")
        with socket.socket() as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, SECOND.encode())
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            sock.bind(("0.0.0.0", PORT))
            sock.listen()
            add_second_device(node)
        counters.wait_for("ib_listen_failed")
        expect_failure("", "not-listening", f"of {EXTRA},", f"rdma_cm gave up {SECOND}")
        device.remove(SECOND)
        add_second_device(node)
        addresses.wait_until_usable(EXTRA)
        expect_health("", "device")
