# SPDX-License-Identifier: GPL-2.0
"""The rds crate's RDMA, failures and closing, by tools/rds/guest_checks."""

from lib import check, device
from lib.case import case
from lib.config import in_lab, native
from lib.lab import ABSENT
from lib.node import Node
from userspace import programs
from userspace.programs import each_module, native_rxe
from userspace.samples import each_module_and_fabric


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


@case(each_module_and_fabric)
def buffers_in_parts_and_again(node: Node) -> None:
    if node.first:
        run_checks(node, f"transfers {node.config.modules[0]}")


@case(native, local=True)
def atomics_work_or_are_refused(node: Node) -> None:
    run_checks(node, "atomics" if device.has_atomics() else "no-atomics")


@case(native, in_lab, local=True, debug=True)
def dropped_futures_harm_nothing(node: Node) -> None:
    run_checks(node, f"dropped-futures {ABSENT}")


@case(each_module)
def congestion_is_would_block_in_tokio(node: Node) -> None:
    if node.first:
        run_checks(node, "congestion")


@case(native_rxe, local=True)
def released_manual_still_holds(node: Node) -> None:
    check.equal(programs.run(f"released_manual {node.host}").stdout, "all checks passed\n")
