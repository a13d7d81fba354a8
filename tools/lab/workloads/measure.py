# SPDX-License-Identifier: GPL-2.0
"""What "make bench" runs in the guests.

Usage: measure.py solo|pair TEST..., where a TEST is a qperf command line without the host.
"""

import os
import socket
import subprocess
import sys


def connect(local: str, peer: str) -> None:
    """Ping the peer, so that no measurement includes setting up the connection."""
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as ping:
        ping.bind((local, 0))
        ping.settimeout(30)
        ping.sendto(b"", (peer, 0))
        ping.recv(1)


def main() -> None:
    solo = sys.argv[1] == "solo"
    if solo or os.environ["RDS_GUEST"] == "2":
        subprocess.Popen(["qperf"], stdout=subprocess.DEVNULL)
    if os.environ["RDS_GUEST"] == "2":
        return
    connect(os.environ["RDS_SELF"], os.environ["RDS_PEER"])
    for test in sys.argv[2:]:
        subprocess.run(["./qperf-client", *test.split()], check=True)


if __name__ == "__main__":
    main()
