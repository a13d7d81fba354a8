# SPDX-License-Identifier: GPL-2.0
"""The rds crate's failures, read-only regions and closing, by tools/rds/guest_checks."""

from lib import check
from lib.case import case
from lib.config import in_lab, native
from lib.lab import ABSENT
from lib.node import Node
from userspace import programs
from userspace.programs import each_module, native_rxe


def run_checks(node: Node, which: str) -> None:
    check.equal(programs.run(f"guest_checks {node.host} {which}").stdout, "all checks passed\n")


@case(each_module)
def read_only_region_is_enforced_or_refused(node: Node) -> None:
    if node.first:
        run_checks(node, "read-only" if node.rust else "no-read-only")


@case(native, local=True)
def pending_error_comes_through_each_call(node: Node) -> None:
    run_checks(node, "pending-error")


@case(native_rxe, in_lab, local=True)
def closing_and_cancelling(node: Node) -> None:
    run_checks(node, f"closing {ABSENT}")
