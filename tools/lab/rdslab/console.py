# SPDX-License-Identifier: GPL-2.0
"""What the lab itself tells the user, and how its commands end."""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NoReturn

EXIT_FAILED = 1
EXIT_LAB_ERROR = 2


class LabError(Exception):
    """The lab cannot do what was asked. The message names the cause."""


def say(message: str) -> None:
    # One write, since several threads may speak at once.
    print(f"lab: {message}\n", end="", file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


@contextmanager
def step(doing: str, usually: str) -> Iterator[None]:
    """Announce slow work, with how long it usually takes and how long it took."""
    say(f"{doing} ({usually})")
    started = time.monotonic()
    yield
    say(f"{doing}: done in {duration(time.monotonic() - started)}")


def _exit_on_signal(number: int, _frame: FrameType | None) -> NoReturn:
    raise SystemExit(128 + number)


def run_main(main: Callable[[], int]) -> NoReturn:
    """Run a command's main function. Signals unwind the stack, so that it cleans up."""
    signal.signal(signal.SIGTERM, _exit_on_signal)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _exit_on_signal)
    try:
        sys.exit(main())
    except BrokenPipeError:
        sys.exit(128 + signal.SIGPIPE)
    except (LabError, OSError) as error:
        say(str(error))
        sys.exit(EXIT_LAB_ERROR)
    except KeyboardInterrupt:
        say("interrupted")
        sys.exit(128 + signal.SIGINT)
