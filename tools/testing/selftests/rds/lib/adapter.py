# SPDX-License-Identifier: GPL-2.0
"""The lab's strict adapter, which makes the node's software device act as a real driver does."""

import os

from lib import lab

_PARAMETERS = "/sys/module/lab_adapter/parameters"


def at_boot() -> str:
    """The profile that the lab gave this node, or nothing."""
    return os.environ.get("RDS_ADAPTER", "")


def current() -> str:
    return lab.read(f"{_PARAMETERS}/profile") if at_boot() else ""


def get(parameter: str) -> int:
    return int(lab.read(f"{_PARAMETERS}/{parameter}"))


def put(parameter: str, value: object) -> None:
    lab.write(f"{_PARAMETERS}/{parameter}", value)
