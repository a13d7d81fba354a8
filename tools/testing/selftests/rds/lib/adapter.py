# SPDX-License-Identifier: GPL-2.0
"""The lab's strict adapter, which makes the node's software device act as a real driver does."""

import os

from lib import lab
from lib.abi import MIB, PAGE
from lib.config import Config, not_iwarp

PROFILES = {"rxe": ("mlx4", "mlx5", "bnxt_re", "irdma", "hns", "hfi1"), "siw": ("cxgb4",)}
WITHOUT_ATOMICS = ("mlx5", "cxgb4")
WITHOUT_ATOMIC_ACCESS = (*WITHOUT_ATOMICS, "irdma")
WITHOUT_POOL = ("hns", "hfi1")

_PARAMETERS = "/sys/module/lab_adapter/parameters"


def at_boot() -> str:
    """The profile that the lab gave this node, or nothing."""
    return os.environ.get("RDS_ADAPTER", "")


def strict(config: Config) -> bool:
    """Needs the lab's strict adapter."""
    return bool(config.adapters)


def with_atomics(config: Config) -> bool:
    """Needs RoCE or InfiniBand, and atomics."""
    return not_iwarp(config) and not set(config.adapters) & set(WITHOUT_ATOMIC_ACCESS)


def largest_region(config: Config) -> int:
    """In bytes, if it starts at the start of a page."""
    return 128 * PAGE if "cxgb4" in config.adapters else MIB


def get(parameter: str) -> int:
    return int(lab.read(f"{_PARAMETERS}/{parameter}"))


def put(parameter: str, value: object) -> None:
    lab.write(f"{_PARAMETERS}/{parameter}", value)
