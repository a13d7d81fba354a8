# SPDX-License-Identifier: GPL-2.0
"""Run a command, or a shell, in the toolchain root with the checkout at /src."""

import argparse

from .. import toolchain
from ..kernel import FLAVOURS
from . import arguments


def main() -> int:
    parser = argparse.ArgumentParser(usage="%(prog)s [OPTION]... [-- CMD...]", description=__doc__)
    parser.add_argument("--kernel", choices=FLAVOURS, help="also mount it, at /linux and /kernel")
    arguments.add_target(parser)
    parser.add_argument("command", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    command = arguments.command(options.command) or ["bash"]
    return toolchain.run(command, options.kernel, arguments.target(options))
