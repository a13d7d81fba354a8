# SPDX-License-Identifier: GPL-2.0
"""qperf's command line and output. Its clock runs fast; see workloads/qperf_clock.c."""

import re

from ..console import LabError
from .plan import SOCKET_BUFFER_BYTES, Qperf, Subject

SPEEDUP = 100

_TIMEOUT_SECONDS = 30
_FIELD = re.compile(r"^\s+(\w+)\s+=\s+([\d.]+)", re.MULTILINE)


def command(tool: Qperf, subject: Subject, seconds: float) -> list[str]:
    setup = "--use_cm 1" if subject.protocol == "rc" else f"--sock_buf_size {SOCKET_BUFFER_BYTES}"
    return (
        f"./qperf-client --verbose_more --unify_units --precision 7 {setup} "
        f"--timeout {_TIMEOUT_SECONDS * SPEEDUP} --time {max(1, round(seconds * SPEEDUP))} "
        f"--msg_size {tool.message_bytes} {subject.protocol}_{tool.test}"
    ).split()


def nanoseconds_per_message(tool: Qperf, output: str) -> float:
    """A stream counts only what the receiver got. A ping-pong counts one way."""
    fields = {name: float(value) for name, value in _FIELD.findall(output)}
    # qperf leaves out fields that are zero.
    if tool.test == "bw" and "recv_msgs" in fields:
        return fields["recv_real_time"] / fields["recv_msgs"] / SPEEDUP
    if tool.test == "lat" and "latency" in fields:
        return fields["latency"] / SPEEDUP
    raise LabError(f"no message arrived:\n{output}")
