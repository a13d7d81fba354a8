#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Congestion: a client that never blocks in send() outruns a slow server.

congestion.py 4000 192.0.2.2
congestion.py 4000 192.0.2.1 192.0.2.2
"""

import argparse
import errno
import select
import socket
import struct
import time

# From <linux/rds.h>.
SOL_RDS = 276
RDS_CONG_MONITOR = 6
RDS_CMSG_CONG_UPDATE = 5

DATAGRAMS = 100
BUFFER_BYTES = 16 * 1024
TIMEOUT_SECONDS = 10
COUNT = struct.Struct("!I")
MASK = struct.Struct("Q")


def serve(sock: socket.socket) -> None:
    """Count datagrams, and answer an empty one with the count."""
    # Beyond this the port is congested. Nothing is dropped.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, BUFFER_BYTES)
    print("listening on {}:{}".format(*sock.getsockname()), flush=True)
    count = 0
    while True:
        payload, client = sock.recvfrom(1024)
        if payload:
            count += 1
            time.sleep(0.01)
        else:
            sock.sendto(COUNT.pack(count), client)
            count = 0


def receive(sock: socket.socket) -> bytes:
    """The next datagram. A congestion update reads as an empty one."""
    if not select.select([sock], [], [], TIMEOUT_SECONDS)[0]:
        raise SystemExit("the server is silent")
    payload, control, _, _ = sock.recvmsg(COUNT.size, socket.CMSG_SPACE(MASK.size))
    for level, kind, body in control:
        if (level, kind) == (SOL_RDS, RDS_CMSG_CONG_UPDATE):
            # Each bit stands for the ports with that number modulo 64.
            print(f"congestion cleared: mask {MASK.unpack(body)[0]:#x}")
    return payload


def send_when_possible(sock: socket.socket, payload: bytes) -> None:
    while True:
        try:
            sock.send(payload, socket.MSG_DONTWAIT)
            return
        except BlockingIOError:
            # Being writable tells of our send buffer, not of the peer's port.
            if not select.select([], [sock], [], TIMEOUT_SECONDS)[1]:
                raise SystemExit("the peer acknowledges nothing") from None
        except OSError as error:
            if error.errno != errno.ENOBUFS:
                raise
            receive(sock)


def flood(sock: socket.socket) -> None:
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
    sock.setsockopt(SOL_RDS, RDS_CONG_MONITOR, 1)
    for _ in range(DATAGRAMS):
        send_when_possible(sock, bytes(1024))
    send_when_possible(sock, b"")
    while not (reply := receive(sock)):
        pass
    print(f"the server got {COUNT.unpack(reply)[0]} of {DATAGRAMS}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Congest an RDS port, and wait it out.")
    parser.add_argument("port", type=int)
    parser.add_argument("local", help="the IPv4 address of a local RDMA device")
    parser.add_argument("server", nargs="?", help="whom to flood; without it, this is the server")
    args = parser.parse_args()
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as sock:
        sock.bind((args.local, 0 if args.server else args.port))
        if args.server:
            # This only sets the default destination.
            sock.connect((args.server, args.port))
            flood(sock)
        else:
            serve(sock)


if __name__ == "__main__":
    main()
