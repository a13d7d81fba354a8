# SPDX-License-Identifier: GPL-2.0
"""Build what is stale, and print the path of rds_rust.ko."""

import argparse

from .. import kernel, module, programs
from ..target import NATIVE
from . import arguments


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kernel", choices=kernel.FLAVOURS, default="fast", help="test kernel")
    arguments.add_target(parser)
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument("--clippy", action="store_true", help="use Clippy; warnings are errors")
    extent.add_argument(
        "--no-module", action="store_true", help="stop at the kernel, and print its directory"
    )
    extent.add_argument(
        "--programs", action="store_true", help="only rdsctl and the samples; print their directory"
    )
    options = parser.parse_args()
    if options.programs:
        if options.arch != NATIVE:
            parser.error(f"--programs builds only for {NATIVE}")
        print(programs.build())
        return 0
    test_kernel = kernel.ensure(options.kernel, arguments.target(options))
    if options.no_module:
        print(test_kernel.build_dir)
    else:
        with module.built(test_kernel, clippy=options.clippy) as path:
            print(path)
    return 0
