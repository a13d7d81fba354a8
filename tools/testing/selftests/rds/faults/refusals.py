# SPDX-License-Identifier: GPL-2.0
"""Calls that an injected fault may refuse."""

import time
from collections.abc import Callable
from typing import Any, TypeVar

from lib import check

T = TypeVar("T")


def until_accepted(excused: tuple[int, ...], call: Callable[..., T], *args: Any) -> T:
    """A refused call must have had no effect, so making it again duplicates nothing."""
    while True:
        try:
            return call(*args)
        except OSError as error:
            if error.errno not in excused:
                raise
        time.sleep(check.POLL_INTERVAL)
