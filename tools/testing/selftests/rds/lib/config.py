# SPDX-License-Identifier: GPL-2.0
"""A lab configuration, and the predicates that say where a case applies."""

from collections.abc import Callable
from typing import NamedTuple


class Config(NamedTuple):
    """The arguments of one tools/lab/run."""

    modules: tuple[str, str]
    provider: str
    kernel: str = "fast"

    @property
    def name(self) -> str:
        suffix = "-debug" if self.debug else ""
        return f"{self.modules[0]}-{self.modules[1]}-{self.provider}{suffix}"

    @property
    def debug(self) -> bool:
        return self.kernel == "debug"


Predicate = Callable[[Config], bool]


def alike(config: Config) -> bool:
    return config.modules[0] == config.modules[1]


def native(config: Config) -> bool:
    return config.modules == ("rust", "rust")


def with_rust(config: Config) -> bool:
    return "rust" in config.modules


def rxe(config: Config) -> bool:
    return config.provider == "rxe"


def siw(config: Config) -> bool:
    return config.provider == "siw"
