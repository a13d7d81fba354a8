# SPDX-License-Identifier: GPL-2.0
"""The command line and output of rdsctl bench."""

import json

from ..console import LabError
from ..job import ADDRESSES
from .plan import SOCKET_BUFFER_BYTES, WARMUP_SHARE, Row

# Enough for a 99th percentile that is not just the maximum.
_TIMED_REQUESTS = 200


def command(arguments: str, row: Row, samples: int = 1, host: str = ADDRESSES[2]) -> list[str]:
    if row.measure == "p99":
        arguments += f" --interval {row.seconds / _TIMED_REQUESTS:f}"
    return (
        f"./rdsctl bench {arguments} --json --verbose --buffer {SOCKET_BUFFER_BYTES} "
        f"--warmup {row.seconds * WARMUP_SHARE:f} --time {row.seconds:f} "
        f"--samples {samples} {host}"
    ).split()


def nanoseconds(row: Row, output: str) -> list[float]:
    """One figure for each sample."""
    samples = [json.loads(line) for line in output.splitlines()]
    if row.measure != "p99":
        return [sample["ns_per_message"] for sample in samples]
    if not all("round_trips" in sample for sample in samples):
        raise LabError("no small request was sent during a sample")
    return [sample["round_trips"]["p99_ns"] for sample in samples]
