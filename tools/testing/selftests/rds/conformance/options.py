# SPDX-License-Identifier: GPL-2.0
"""Socket options that need no traffic."""

import socket
import struct
from errno import EFAULT, EINVAL, ENOPROTOOPT, ENOTTY

from lib import abi, check, raw
from lib.abi import SOL_RDS
from lib.case import case
from lib.node import Node


@case(local=True)
def unknown_options_and_ioctls(node: Node) -> None:
    sock = node.bind()
    for option in (0, 4, 99, abi.INFO_COUNTERS):
        with check.fails(ENOPROTOOPT, option):
            sock.setsockopt(SOL_RDS, option, 1)
    write_only = (
        *(abi.RDS_CANCEL_SENT_TO, abi.RDS_GET_MR, abi.RDS_FREE_MR, abi.RDS_CONG_MONITOR),
        *(abi.RDS_GET_MR_FOR_DEST, abi.SO_RDS_MSG_RXPATH_LATENCY, abi.SO_TIMESTAMP_OLD),
    )
    for option in (0, 99, *write_only):
        with check.fails(ENOPROTOOPT, option):
            sock.getsockopt(SOL_RDS, option)
    with check.fails(ENOPROTOOPT, "another level"):
        sock.setsockopt(socket.SOL_IP, abi.RDS_RECVERR, 1)
    with check.fails(ENOPROTOOPT, "another level"):
        sock.getsockopt(socket.SOL_IP, abi.RDS_RECVERR)
    with check.fails(ENOTTY):
        raw.call("ioctl", sock, abi.SIOCRDSGETTOS + 1, bytes(8))


@case(local=True)
def recverr_is_a_boolean(node: Node) -> None:
    sock = node.unbound()
    check.equal(sock.getsockopt(SOL_RDS, abi.RDS_RECVERR), 0)
    for value, stored in ((256, 1), (0, 0), (-1, 1)):
        sock.setsockopt(SOL_RDS, abi.RDS_RECVERR, value)
        check.equal(sock.getsockopt(SOL_RDS, abi.RDS_RECVERR, 8), struct.pack("i", stored))
    with check.fails(EINVAL):
        sock.getsockopt(SOL_RDS, abi.RDS_RECVERR, 3)


@case(local=True, debug=True)
def bad_arguments(node: Node) -> None:
    sock = node.bind()
    for option, length, if_short in (
        (abi.RDS_CANCEL_SENT_TO, 16, EINVAL),
        (abi.RDS_RECVERR, 4, EINVAL),
        (abi.RDS_CONG_MONITOR, 4, EINVAL),
        (abi.SO_RDS_MSG_RXPATH_LATENCY, 4, EFAULT),
        (abi.SO_TIMESTAMP_OLD, 4, EFAULT),
        (abi.SO_TIMESTAMP_NEW, 4, EFAULT),
    ):
        with check.fails(if_short, f"option {option}, too short"):
            sock.setsockopt(SOL_RDS, option, bytes(length - 1))
        with check.fails(EFAULT, f"option {option}, bad pointer"):
            raw.call("setsockopt", sock, SOL_RDS, option, raw.BAD_POINTER, length)
    for points in (bytes([4, 0, 1, 2]), bytes([1, 3, 0, 0])):
        with check.fails(EFAULT, points):
            sock.setsockopt(SOL_RDS, abi.SO_RDS_MSG_RXPATH_LATENCY, points)
