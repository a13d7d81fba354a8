# SPDX-License-Identifier: GPL-2.0
"""Control messages other than those of RDMA and congestion, and the remaining receive flags."""

import socket
import struct
import time
from errno import EAGAIN, EINVAL

from lib import abi, check, cmsg, traffic
from lib.abi import SOL_RDS
from lib.case import case
from lib.node import Link, Node


def arrival(node: Node, link: Link, space: int = 1024) -> cmsg.Received:
    """Each guest sends a message once the other has set its options."""
    node.sync()
    traffic.send_one(link, b"stamped")
    received = cmsg.receive(link.sock, space)
    check.equal(received.message, b"stamped")
    return received


@case()
def timestamps(node: Node) -> None:
    for level in (SOL_RDS, socket.SOL_SOCKET):
        for option in (abi.SO_TIMESTAMP_OLD, abi.SO_TIMESTAMP_NEW):
            link = node.link()
            link.sock.setsockopt(level, option, 1)
            before = time.time_ns() // 1000
            seconds, micros = struct.unpack(
                "qq", arrival(node, link).only(option, socket.SOL_SOCKET)
            )
            stamp = seconds * 1_000_000 + micros
            check.that(before <= stamp <= time.time_ns() // 1000, "the stamp is of the arrival")
            link.sock.setsockopt(level, option, 0)
            check.equal(arrival(node, link).control, [], "control messages once switched off")


@case()
def short_control_buffer_is_reported(node: Node) -> None:
    link = node.link()
    link.sock.setsockopt(SOL_RDS, abi.SO_TIMESTAMP_OLD, 1)
    check.equal(arrival(node, link, space=0).flags, socket.MSG_CTRUNC)


@case(debug=True)
def receive_path_latency(node: Node) -> None:
    link = node.link()
    for points in ([0, 1, 2], [2], []):
        request = bytes([len(points), *points]).ljust(4, b"\0")
        link.sock.setsockopt(SOL_RDS, abi.SO_RDS_MSG_RXPATH_LATENCY, request)
        start = time.monotonic_ns()
        received = arrival(node, link)
        elapsed = time.monotonic_ns() - start
        if not points:
            check.equal(received.control, [], "control messages once switched off")
            continue
        echoed, *stages = struct.unpack("4s4x3Q", received.only(abi.CMSG_RXPATH_LATENCY))
        check.equal(echoed, request, "trace points")
        # The kernel stamps with another clock than this one.
        check.that(0 < sum(stages) < 2 * elapsed, f"{stages} fit in the {elapsed} ns that passed")
        check.that(not any(stages[len(points) :]), "stages that were not asked for are zero")


@case(local=True, debug=True)
def unknown_types_are_refused_and_other_levels_skipped(node: Node) -> None:
    near, far = node.local_links(node.host)
    receive_only = (abi.CMSG_RDMA_STATUS, abi.CMSG_CONG_UPDATE, abi.CMSG_RXPATH_LATENCY)
    for kind in (0, 10, 13, 99, *receive_only):
        with check.fails(EINVAL, kind):
            cmsg.send(near, [(SOL_RDS, kind, bytes(72))], b"refused")
    cmsg.send(near, [(socket.SOL_IP, 99, bytes(5)), (socket.SOL_UDP, 1, b"")], b"accepted")
    traffic.receive_one(far, b"accepted")


@case(local=True)
def urgent_data_and_the_error_queue_are_empty(node: Node) -> None:
    near, far = node.local_links(node.host)
    traffic.send_one(near, b"ordinary")
    far.sock.recv(1, socket.MSG_PEEK)
    check.equal(far.sock.recv(16, socket.MSG_OOB), b"")
    with check.fails(EAGAIN):
        far.sock.recv(16, socket.MSG_ERRQUEUE)
    traffic.receive_one(far, b"ordinary")
