# SPDX-License-Identifier: GPL-2.0
"""A paced stream of numbered datagrams. Usage: stream.py send HOST PEER | receive HOST SECONDS"""

import itertools
import os
import socket
import struct
import sys
import threading
import time

PORT = 4200
INTERVAL_SECONDS = 0.005
_REPORT_SECONDS = 0.5
_MESSAGE = struct.Struct("Q56x")


def bound(host: str, port: int = 0) -> socket.socket:
    """Closing it discards its queue, so that nothing is left for the next sample."""
    sock = socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", True, 0))
    sock.bind((host, port))
    return sock


def send(host: str, peer: str) -> None:
    sock = bound(host)
    for number in itertools.count():
        sock.sendto(_MESSAGE.pack(number), (peer, PORT))
        time.sleep(INTERVAL_SECONDS)


class Receiver:
    """Notes when each datagram arrives. One that is out of turn ends the process."""

    def __init__(self, host: str) -> None:
        self.times: list[float] = []
        threading.Thread(target=self._receive, args=[bound(host, PORT)], daemon=True).start()

    def _receive(self, sock: socket.socket) -> None:
        while True:
            (number,) = _MESSAGE.unpack(sock.recv(_MESSAGE.size))
            if number != len(self.times):
                print(f"datagram {number} has come in place of {len(self.times)}", flush=True)
                os._exit(1)
            self.times.append(time.monotonic())

    def has_one_after(self, start: float, seconds: float) -> bool:
        """Waits for so long at most."""
        end = time.monotonic() + seconds
        while not (has_one := self.times[-1:] > [start]) and time.monotonic() < end:
            time.sleep(0.05)
        return has_one

    def longest_gap(self, start: float, end: float) -> tuple[float, float]:
        """The first and the last moment of the longest that reaches into that time."""
        gaps = (gap for gap in itertools.pairwise(self.times) if gap[1] > start and gap[0] <= end)
        return max(gaps, key=lambda gap: gap[1] - gap[0])


def watch(host: str, seconds: float) -> None:
    receiver = Receiver(host)
    print("listening", flush=True)
    receiver.has_one_after(0, 30)
    for _ in range(round(seconds / _REPORT_SECONDS)):
        start = time.monotonic()
        time.sleep(_REPORT_SECONDS)
        end = time.monotonic()
        if not receiver.has_one_after(end, 10):
            sys.exit("the stream has stopped")
        first, last = receiver.longest_gap(start, end)
        count, gap = len(receiver.times), (last - first) * 1000
        print(f"{count:4} datagrams, once and in order; longest gap {gap:.0f} ms", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "send":
        send(*sys.argv[2:4])
    watch(sys.argv[2], float(sys.argv[3]))
