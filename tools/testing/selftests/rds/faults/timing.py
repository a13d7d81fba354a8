# SPDX-License-Identifier: GPL-2.0
"""Times are reported, not asserted: the deadline of the case is what catches a hang."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


def report(what: str, seconds: float) -> None:
    print(f"{what}: {seconds:.2f} s")


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    report(what, time.monotonic() - start)
