# SPDX-License-Identifier: GPL-2.0
"""The gaps that a fault leaves in a stream. Both guests run: gaps.py FAULT SAMPLES

The guests take turns to send, on the second link. Whichever receives prints the gap in
milliseconds, or null if the stream does not go on, which ends the run.
"""

import json
import os
import socket
import subprocess
import sys
import time

import stream

FIRST = os.environ["RDS_GUEST"] == "1"
NETDEV, DEVICE = os.environ["RDS_NETDEV2"], os.environ["RDS_RDMA_DEV2"]
NETEM = f"dev {NETDEV} root netem limit 100000"
FAULT_SECONDS = 2
PATIENCE_SECONDS = 15


def run(*commands: str) -> None:
    for command in commands:
        subprocess.run(command.split(), check=True)


REMOVE, ADD = f"rdma link delete {DEVICE}", f"rdma link add {DEVICE} type rxe netdev {NETDEV}"
CUT, HEAL = (f"tc qdisc change {NETEM} loss {percent}%" for percent in (100, 0))
# What begins each fault, and what ends it. rxe cannot connect after its link was down; see
# kernel-faults.rst.
FAULTS = {
    "port_down": ([f"ip link set {NETDEV} down"], [f"ip link set {NETDEV} up", REMOVE, ADD]),
    "device_removed": ([REMOVE], [ADD]),
    "silent": ([CUT], [HEAL]),
    "to_tcp": ([REMOVE], [ADD]),
    "blackout": ([CUT], [HEAL]),
}


class Peer:
    """The other guest, over the first link."""

    def __init__(self) -> None:
        if FIRST:
            with socket.create_server(("", stream.PORT)) as server:
                self._sock = server.accept()[0]
        else:
            self._sock = socket.socket()
            while self._sock.connect_ex((os.environ["RDS_PEER"], stream.PORT)):
                time.sleep(0.1)
        self._sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)

    def agree(self, own: bool = True) -> bool:
        """Waits until both have called it."""
        self._sock.sendall(bytes([own]))
        return self._sock.recv(1) == b"\1" and own


def new_address(link: str, sample: int) -> tuple[str, str]:
    """This guest's and the peer's. No sample then meets the hold-down of the one before."""
    network = os.environ[f"RDS_SELF{link}"].rpartition(".")[0]
    low, high = (f"{network}.{10 + 2 * sample + n}" for n in (0, 1))
    own, peer = (low, high) if FIRST else (high, low)
    run(f"ip address add {own}/24 dev {os.environ[f'RDS_NETDEV{link}']}")
    return own, peer


def measure(fault: str, sample: int, peer: Peer) -> bool:
    """Returns whether the stream went on."""
    (host, peer_host), (alternate, _) = new_address("2", sample), new_address("", sample)
    has_paths = fault != "blackout" and os.environ["RDS_MODULE"] == "rds_rust"
    if has_paths:
        run(f"./rdsctl paths set {host} {'--tcp' if fault == 'to_tcp' else alternate}")
    sends = (sample % 2 == 0) == FIRST
    receiver = None if sends else stream.Receiver(host)
    peer.agree()
    sender = (
        subprocess.Popen(["python3", "-B", "stream.py", "send", host, peer_host]) if sends else None
    )
    if receiver and not receiver.has_one_after(0, PATIENCE_SECONDS):
        sys.exit("the stream has not begun")
    peer.agree()
    time.sleep(1.5)

    # A receiver that is cut off would still get what is sent.
    begin, undo = FAULTS[fault] if (sends if fault == "blackout" else FIRST) else ([], [])
    start = time.monotonic()
    peer.agree()
    run(*begin)
    time.sleep(1 + sample % 5 if fault == "blackout" else FAULT_SECONDS)
    peer.agree()
    end = time.monotonic()
    # A stream that flows by now is not charged for the work of undoing the fault.
    time.sleep(0.1)
    run(*undo)
    peer.agree()
    undone = time.monotonic()

    goes_on = not receiver or receiver.has_one_after(end, PATIENCE_SECONDS)
    if receiver:
        first, last = receiver.longest_gap(start, end) if goes_on else (0, 0)
        gap = max(last - (undone if fault == "blackout" else first), 0)
        print(json.dumps(gap * 1000 if goes_on else None), flush=True)
    goes_on = peer.agree(goes_on)
    if sender:
        sender.kill()
        sender.wait()
    if has_paths:
        run(f"./rdsctl paths clear {host}")
    return goes_on


def main(fault: str, samples: int) -> None:
    run(f"tc qdisc replace {NETEM}")
    peer = Peer()
    for sample in range(samples):
        if not measure(fault, sample, peer):
            break


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
