# SPDX-License-Identifier: GPL-2.0
"""Skipping a case that lacks something, or that may not do what it is about to do.

The helpers that change a node call these first, so a case needs no mark to be safe on a real one.
"""

import os
import shutil

from lib.config import Site


class Skip(Exception):
    """The case cannot run here. The argument says why."""


def site() -> Site:
    """tools/lab/run names none."""
    return Site(os.environ.get("RDS_SITE", Site.LAB))


def that(condition: object, what: str) -> None:
    if not condition:
        raise Skip(f"needs {what}")


def program(name: str) -> str:
    """Returns its path."""
    path = shutil.which(name)
    if not path:
        raise Skip(f"needs {name}")
    return path


def may_disturb() -> bool:
    return site() == Site.LAB or os.environ["RDS_DISRUPTIVE"] == "yes"


def may_change_kernel() -> bool:
    return may_disturb() and site().has_two_kernels


def may_change_network() -> bool:
    """The namespaces that the tests have made for themselves are theirs to change."""
    return site() != Site.DEVICES and (may_disturb() or os.environ["RDS_PRIVATE"] == "yes")


def kernel_change(what: str) -> None:
    """For what the whole machine shares: modules, sysctls, tracing and fault injection."""
    that(site().has_two_kernels, f"two machines, to {what}")
    that(may_change_kernel(), f"DISRUPTIVE=yes, to {what}")


def network_change(what: str) -> None:
    """For what belongs to one namespace: addresses, links, devices and connections."""
    that(site() != Site.DEVICES, f"two namespaces or machines, to {what}")
    that(may_change_network(), f"DISRUPTIVE=yes, to {what}")
