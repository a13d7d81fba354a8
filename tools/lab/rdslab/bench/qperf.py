# SPDX-License-Identifier: GPL-2.0
"""qperf's command line and output."""

import re

from ..console import LabError
from .plan import SOCKET_BUFFER_BYTES, Work

_HEADING = re.compile(r"rds_(bw|lat):$")
_FIELD = re.compile(r"\s+(\w+)\s+=\s+([\d.]+)")


def arguments(work: Work, seconds: int) -> str:
    return (
        f"--verbose_more --unify_units --precision 7 --timeout 30 --time {seconds} "
        f"--sock_buf_size {SOCKET_BUFFER_BYTES} --msg_size {work.message_bytes} {work.qperf_test}"
    )


def parse(lines: list[str]) -> list[dict[str, float]]:
    """The numeric fields of each test in the output, in order."""
    tests: list[dict[str, float]] = []
    for line in lines:
        if _HEADING.match(line):
            tests.append({})
        elif tests and (field := _FIELD.match(line)):
            tests[-1][field[1]] = float(field[2])
    return tests


def nanoseconds_per_message(work: Work, fields: dict[str, float]) -> float:
    """A stream counts only what the receiver got. A ping-pong counts one way."""
    # qperf leaves out fields that are zero.
    if work.is_stream and "recv_msgs" in fields:
        return fields["recv_real_time"] / fields["recv_msgs"]
    if not work.is_stream and "latency" in fields:
        return fields["latency"]
    raise LabError(f"no message arrived in the {work.title}")
