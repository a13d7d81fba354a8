# SPDX-License-Identifier: GPL-2.0
"""Programs in C, built in the guest: the kernel's getsockopt.c, and a 32-bit caller."""

import os
import re
import tempfile

from conformance import differences
from lib import abi, check, lab, require
from lib.case import case
from lib.config import any_fabric, in_lab
from lib.node import Node


def build_and_run(source: str, flags: str = "", arguments: str = "") -> str:
    with tempfile.TemporaryDirectory() as directory:
        lab.output(f"gcc {flags} -o {directory}/program {source}")
        # run_kselftest.sh preloads a 64-bit library, of which a 32-bit program complains.
        return lab.output(f"env -u LD_PRELOAD {directory}/program {arguments}")


@case(any_fabric, in_lab, local=True, seconds=120)
def kernel_getsockopt(node: Node) -> None:
    source = f"{lab.setting('KERNEL_SRC')}/tools/testing/selftests/net/rds/getsockopt.c"
    report = build_and_run(source, "-D_GNU_SOURCE")
    complete = re.search(r"Totals: pass:[1-9]\d* fail:0 xfail:0 xpass:0 skip:0 error:0", report)
    check.that(complete, f"every test passes:\n{report}")


@case(any_fabric, local=True, seconds=120)
def caller_of_32_bits(node: Node) -> None:
    if not in_lab(node.config):
        probe = lab.attempt("gcc -m32 -print-file-name=crt1.o").stdout.strip()
        require.that("32" in os.path.dirname(probe), "gcc with a 32-bit C library")
    source = os.path.join(os.path.dirname(__file__), "compat32.c")
    transport = abi.TRANS_TCP if lab.over_tcp() else abi.TRANS_IB
    report = build_and_run(source, "-m32 -Wall -Werror", f"{node.host} {transport}")
    check.equal(report, f"ioctl errno {differences.IOCTLS_OF_32_BITS.here}\n")
