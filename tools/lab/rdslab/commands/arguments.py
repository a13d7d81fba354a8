# SPDX-License-Identifier: GPL-2.0
"""Argument types that the commands share."""

import argparse
import re
from pathlib import Path

from ..job import MODULE_NAMES, Job
from ..source import SERIES
from ..target import ARCHES, SUITES, Target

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


def add_modules(parser: argparse.ArgumentParser) -> None:
    pairs = [f"{first},{second}" for first in MODULE_NAMES for second in MODULE_NAMES]

    def pair(text: str) -> tuple[str, ...]:
        if text not in pairs:
            raise argparse.ArgumentTypeError(f"{text} is not one of {' '.join(pairs)}")
        return tuple(text.split(","))

    parser.add_argument(
        "--modules",
        type=pair,
        default=",".join(Job.modules),
        metavar="|".join(pairs),
        help="RDS module of each guest",
    )


def add_target(parser: argparse.ArgumentParser) -> None:
    def series(text: str) -> str:
        if not re.fullmatch(r"[0-9]+\.[0-9]+", text):
            raise argparse.ArgumentTypeError(f"{text} is not a series of Linux, such as {SERIES}")
        return text

    add = parser.add_argument
    add("--linux", type=series, metavar="X.Y", help=f"series, if not {SERIES} or unstable's own")
    add("--suite", choices=SUITES, default=Target.suite, help="source of the kernel and the tools")
    add("--arch", choices=ARCHES, default=Target.arch, help="flavour of Debian's kernel")


def target(options: argparse.Namespace) -> Target:
    return Target(options.suite, options.linux, options.arch)


def add_selection(
    parser: argparse.ArgumentParser,
    option: str,
    known: list[str],
    what: str,
    default: list[str] | None = None,
) -> None:
    """An option that takes a comma-separated list of known names."""

    def names(text: str) -> list[str]:
        for name in text.split(","):
            if name not in known:
                raise argparse.ArgumentTypeError(f"'{name}' is not one of {', '.join(known)}")
        return text.split(",")

    chosen = ", ".join(default) if default else "all"
    parser.add_argument(
        option,
        type=names,
        default=default or known,
        metavar="NAME,...",
        help=f"{what}, out of {', '.join(known)} (default: {chosen})",
    )
