# SPDX-License-Identifier: GPL-2.0
"""Argument types that the commands share."""

import argparse
from pathlib import Path

_MAX_SECONDS = 1e7


def seconds(text: str) -> float:
    value = float(text)
    if not 0 < value <= _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"{text} is not a usable number of seconds")
    return value


def count(text: str) -> int:
    value = int(text)
    if value < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return value


def directory(text: str) -> Path:
    path = Path(text).resolve()
    if not path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a directory")
    return path


def command(remainder: list[str]) -> tuple[str, ...]:
    """The words after the options. Only the first "--" is ours."""
    return tuple(remainder[1:] if remainder[:1] == ["--"] else remainder)
