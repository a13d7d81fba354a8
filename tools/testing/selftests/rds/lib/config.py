# SPDX-License-Identifier: GPL-2.0
"""A configuration, and the predicates that say where a case applies.

The first line of a predicate's docstring is the reason given for a skip.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple


class Site(StrEnum):
    """Where the two halves of a case run."""

    LAB = "lab"
    MACHINES = "machines"
    NAMESPACES = "namespaces"
    # Two devices in one namespace.
    DEVICES = "devices"

    @property
    def has_two_kernels(self) -> bool:
        return self in (Site.LAB, Site.MACHINES)


class Config(NamedTuple):
    """In the lab, the arguments of one tools/lab/run."""

    modules: tuple[str, str]
    # "rxe", "siw" or "tcp", or the fabric of real adapters: "roce", "infiniband" or "iwarp".
    provider: str
    kernel: str = "fast"
    site: Site = Site.LAB
    # The driver that each node's software device acts as, if any.
    adapters: tuple[str, ...] = ()
    # Another kernel, compiler or architecture than the lab's usual: a key of matrix.PORT_OPTIONS.
    port: str = ""
    links: int = 1

    @property
    def name(self) -> str:
        suffix = "-paths" if self.links > 1 else ""
        suffix += "-debug" if self.debug else ""
        suffix += f"-{self.port}" if self.port else ""
        device = "-".join(dict.fromkeys(self.adapters)) or self.provider
        return f"{self.modules[0]}-{self.modules[1]}-{device}{suffix}"

    @property
    def debug(self) -> bool:
        return self.kernel == "debug"


Predicate = Callable[[Config], bool]


def alike(config: Config) -> bool:
    """Needs the same module on both nodes."""
    return config.modules[0] == config.modules[1]


def native(config: Config) -> bool:
    """Needs rds_rust on both nodes."""
    return config.modules == ("rust", "rust")


def with_rust(config: Config) -> bool:
    """Needs rds_rust on a node."""
    return "rust" in config.modules


def against_c(config: Config) -> bool:
    """Needs rds_rust on one node and the C module on the other."""
    return not alike(config)


def rxe(config: Config) -> bool:
    """Needs rxe."""
    return config.provider == "rxe"


def siw(config: Config) -> bool:
    """Needs siw."""
    return config.provider == "siw"


def signals_long_sends(config: Config) -> bool:
    """Needs siw under its own name, on which every SEND of a page or more is signaled."""
    return siw(config) and not config.adapters


def iwarp(config: Config) -> bool:
    """Needs iWARP."""
    return config.provider in ("siw", "iwarp")


def not_iwarp(config: Config) -> bool:
    """Needs RoCE or InfiniBand."""
    return rdma(config) and not iwarp(config)


def any_fabric(config: Config) -> bool:
    """The fabric makes no difference to the case, so the lab runs it on rxe and not on siw."""
    return not siw(config) or not in_lab(config)


def rdma(config: Config) -> bool:
    """Needs an RDMA device."""
    return not tcp(config)


def tcp(config: Config) -> bool:
    """Needs nodes without an RDMA device, and with TCP turned on."""
    return config.provider == "tcp"


def two_links(config: Config) -> bool:
    """Needs the lab's guests with two links."""
    return config.links > 1


def in_lab(config: Config) -> bool:
    """Needs the lab's guests."""
    return config.site == Site.LAB


def two_kernels(config: Config) -> bool:
    """Needs two machines, since it reads counts that cover a whole kernel."""
    return config.site.has_two_kernels


def two_namespaces(config: Config) -> bool:
    """Needs two namespaces or machines."""
    return config.site != Site.DEVICES
