# SPDX-License-Identifier: GPL-2.0
"""The command line of workloads/burst.c. Its output is that of rdsctl bench."""

from ..job import ADDRESSES
from .plan import SOCKET_BUFFER_BYTES, WARMUP_SHARE, Burst, Subject

# Further local addresses, which stand for other hosts.
HOSTS = [f"192.0.2.{number}" for number in range(11, 19)]
# Where workloads/measure.py has the peer's address, for RDS over TCP in one guest.
FAR_NAMESPACE = "/run/netns/far"


def command(tool: Burst, subject: Subject, seconds: float, samples: int = 1) -> list[str]:
    protocol = "-T" if subject.protocol == "tcp" else ""
    # Between two addresses of one namespace, either module would leave TCP out.
    is_apart = subject.provider == "tcp"
    protocol += f" -N {FAR_NAMESPACE}" if is_apart else ""
    return [
        *f"./burst {tool.arguments} {protocol} -b {SOCKET_BUFFER_BYTES} -n {samples}".split(),
        *f"-w {seconds * WARMUP_SHARE:f} -d {seconds:f} {ADDRESSES[1]}".split(),
        *([ADDRESSES[2]] if is_apart else HOSTS[: tool.hosts]),
    ]
