# SPDX-License-Identifier: GPL-2.0
"""Declaring cases, and choosing those that a configuration runs."""

import fnmatch
import importlib
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from lib.config import Config, Predicate, alike
from lib.node import Node

Body = Callable[[Node], None]

DEBUG_SLOWDOWN = 3


class Case(NamedTuple):
    name: str
    body: Body
    needs: tuple[Predicate, ...]
    local: bool
    debug: bool
    seconds: int

    def applies(self, config: Config) -> bool:
        if config.debug and not self.debug:
            return False
        if self.local and not alike(config):
            return False
        return all(need(config) for need in self.needs)

    def deadline(self, config: Config) -> int:
        return self.seconds * (DEBUG_SLOWDOWN if config.debug else 1)


_declared: dict[str, list[Case]] = {}


def case(
    *needs: Predicate, local: bool = False, debug: bool = False, seconds: int = 40
) -> Callable[[Body], Body]:
    """Declare a case, named after its file and function.

    needs:   what a configuration must satisfy for the case to be planned
    local:   it involves no peer, so only guest 1 runs it, and only where both modules are alike
    debug:   it is also part of the pass on the debug kernel
    seconds: after this long it has hung
    """

    def declare(body: Body) -> Body:
        name = f"{body.__module__.rpartition('.')[2]}.{body.__name__}"
        declared = Case(name, body, needs, local, debug, seconds)
        _declared.setdefault(body.__module__, []).append(declared)
        return body

    return declare


def plan(suites: Iterable[str], config: Config, patterns: Sequence[str]) -> list[Case]:
    """The cases that apply to `config` and match a pattern; no pattern matches all."""
    planned = []
    for suite in suites:
        importlib.import_module(suite)
        for candidate in _declared[suite]:
            if candidate.applies(config) and _matches(suite, candidate.name, patterns):
                planned.append(candidate)
    return planned


def _matches(suite: str, name: str, patterns: Sequence[str]) -> bool:
    names = (name, *suite.split("."))
    return not patterns or any(fnmatch.filter(names, pattern) for pattern in patterns)
