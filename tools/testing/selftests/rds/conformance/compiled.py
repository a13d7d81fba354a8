# SPDX-License-Identifier: GPL-2.0
"""Programs in C, built in the guest: the kernel's getsockopt.c, and a 32-bit caller."""

import os
import re
import tempfile

from conformance import differences
from lib import check, lab
from lib.case import case
from lib.config import rxe
from lib.node import Node


def build_and_run(source: str, flags: str = "", arguments: str = "") -> str:
    with tempfile.TemporaryDirectory() as directory:
        lab.run(f"gcc {flags} -o {directory}/program {source}")
        return lab.run(f"{directory}/program {arguments}")


@case(rxe, local=True, seconds=120)
def kernel_getsockopt(node: Node) -> None:
    source = f"{lab.setting('KERNEL_SRC')}/tools/testing/selftests/net/rds/getsockopt.c"
    report = build_and_run(source, "-D_GNU_SOURCE")
    complete = re.search(r"Totals: pass:[1-9]\d* fail:0 xfail:0 xpass:0 skip:0 error:0", report)
    check.that(complete, f"every test passes:\n{report}")


@case(rxe, local=True, seconds=120)
def caller_of_32_bits(node: Node) -> None:
    source = os.path.join(os.path.dirname(__file__), "compat32.c")
    report = build_and_run(source, "-m32 -Wall -Werror", node.host)
    check.equal(report, f"ioctl errno {differences.IOCTLS_OF_32_BITS.here}\n")
