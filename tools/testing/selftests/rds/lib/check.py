# SPDX-License-Identifier: GPL-2.0
"""Assertions, and waiting for a condition."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

POLL_INTERVAL = 0.01


class Failure(Exception):
    """A case saw something other than what it expected."""


def that(condition: object, what: str) -> None:
    if not condition:
        raise Failure(f"expected that {what}")


def equal(actual: object, expected: object, what: str = "value") -> None:
    if actual != expected:
        raise Failure(f"{what}: got {actual!r:.200}, expected {expected!r:.200}")


def same_bytes(actual: bytes, expected: bytes, what: str) -> None:
    if actual == expected:
        return
    pairs = enumerate(zip(actual, expected, strict=False))
    at = next((i for i, (a, b) in pairs if a != b), min(len(actual), len(expected)))
    raise Failure(
        f"{what}: got {len(actual)} bytes starting {actual[:8].hex()}, expected {len(expected)} "
        f"starting {expected[:8].hex()}; they differ from byte {at}"
    )


def errno_name(code: int | None) -> str:
    return errno.errorcode.get(code, str(code)) if code else "success"


@contextmanager
def fails(code: int, what: object = "the call") -> Iterator[None]:
    """The block ends with errno `code`, or succeeds if that is 0."""
    actual: int | None = 0
    try:
        yield
    except OSError as error:
        if error.errno is None:
            raise
        actual = error.errno
    if actual != code:
        raise Failure(f"{what}: got {errno_name(actual)}, expected {errno_name(code)}")


def wait_until(condition: Callable[[], object]) -> None:
    """Wait for state that has no wake-up of its own. The case's deadline bounds the wait."""
    while not condition():
        time.sleep(POLL_INTERVAL)
