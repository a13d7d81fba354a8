#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Requests and replies: the server squares numbers.

request.py 4000 192.0.2.2
request.py 4000 192.0.2.1 192.0.2.2
"""

import argparse
import socket
import struct

NUMBER = struct.Struct("!I")
NUMBERS = range(1, 6)


def serve(sock: socket.socket) -> None:
    print("listening on {}:{}".format(*sock.getsockname()), flush=True)
    # There is no accept(): one socket hears from every peer.
    while True:
        request, client = sock.recvfrom(NUMBER.size + 1)
        if len(request) == NUMBER.size:
            (number,) = NUMBER.unpack(request)
            sock.sendto(NUMBER.pack(number**2 % 2**32), client)


def ask(sock: socket.socket, server: tuple[str, int]) -> None:
    # A datagram for a port that nobody has bound is dropped silently.
    sock.settimeout(10)
    for number in NUMBERS:
        sock.sendto(NUMBER.pack(number), server)
    # Datagrams arrive once and in order, so a reply needs no tag.
    for number in NUMBERS:
        (square,) = NUMBER.unpack(sock.recv(NUMBER.size))
        print(f"{number} squared is {square}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Square numbers over RDS.")
    parser.add_argument("port", type=int)
    parser.add_argument("local", help="the IPv4 address of a local RDMA device")
    parser.add_argument("server", nargs="?", help="whom to ask; without it, this is the server")
    args = parser.parse_args()
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as sock:
        # A client must bind too. Port 0 asks for any free port.
        sock.bind((args.local, 0 if args.server else args.port))
        if args.server:
            ask(sock, (args.server, args.port))
        else:
            serve(sock)


if __name__ == "__main__":
    main()
