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
        return not self.obstacle(config)

    def obstacle(self, config: Config) -> str:
        """Why the case does not apply. It is empty if the case does."""
        if config.debug and not self.debug:
            return "too long for a slow machine"
        for need in (alike, *self.needs) if self.local else self.needs:
            if not need(config):
                sentence = (need.__doc__ or f"Needs {need.__name__}.").partition("\n")[0]
                return sentence[0].lower() + sentence[1:].removesuffix(".")
        return ""

    def deadline(self, config: Config) -> int:
        return self.seconds * (DEBUG_SLOWDOWN if config.debug else 1)


_declared: dict[str, list[Case]] = {}


def case(
    *needs: Predicate, local: bool = False, debug: bool = False, seconds: int = 40
) -> Callable[[Body], Body]:
    """Declare a case, named after its file and function.

    needs:   what a configuration must satisfy for the case to be planned
    local:   it involves no peer, so only node 1 runs it, and only where both modules are alike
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
    return [case for case in matching(suites, patterns) if case.applies(config)]


def matching(suites: Iterable[str], patterns: Sequence[str]) -> list[Case]:
    """A pattern is a directory, a suite, a suite.case or a glob of one of those."""
    # Compiling hundreds of plain names would take an emulated guest seconds.
    globs = [pattern for pattern in patterns if set(pattern) & set("*?[")]
    found = []
    for suite in suites:
        importlib.import_module(suite)
        for candidate in _declared[suite]:
            names = (candidate.name, *suite.split("."))
            named = not patterns or any(name in patterns for name in names)
            if named or any(fnmatch.filter(names, glob) for glob in globs):
                found.append(candidate)
    return found
