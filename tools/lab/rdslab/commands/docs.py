# SPDX-License-Identifier: GPL-2.0
"""Build the manual as HTML, and print the path of its first page. A warning is an error."""

import argparse
import subprocess

from .. import cache, python_tools
from ..console import EXIT_FAILED


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    output = cache.checkout_output() / "manual"
    # A kept environment would not repeat its warnings.
    sphinx = [python_tools.path("sphinx-build"), "--quiet", "--fresh-env", "--fail-on-warning"]
    if subprocess.run([*sphinx, cache.CHECKOUT / "Documentation", output], check=False).returncode:
        return EXIT_FAILED
    print(output / "index.html")
    return 0
