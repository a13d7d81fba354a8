# SPDX-License-Identifier: GPL-2.0
"""Filling a port until its sender is refused, and emptying it again."""

import errno

from lib import abi, check, traffic
from lib.node import Link

# The receive limit of the port that congests.
LIMIT = 16 * abi.KIB
_PROBE = b""


def fill(link: Link) -> int:
    """Overfill the port and wait for ENOBUFS. Returns how many empty probes got in before."""
    traffic.send_one(link, traffic.payload(0, LIMIT + 1))
    return wait_until_refused(link)


def wait_until_refused(link: Link) -> int:
    results = []

    def refused() -> int:
        results.append(traffic.try_send(link, _PROBE))
        return results[-1]

    check.wait_until(refused)
    check.equal(check.errno_name(results[-1]), check.errno_name(errno.ENOBUFS), "refusal")
    return len(results) - 1


def drain(link: Link, probes: int) -> None:
    traffic.receive_one(link, traffic.payload(0, LIMIT + 1))
    for _ in range(probes):
        traffic.receive_one(link, _PROBE)
