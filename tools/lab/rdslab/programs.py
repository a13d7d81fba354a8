# SPDX-License-Identifier: GPL-2.0
"""Building this checkout's user-space programs for the guests."""

from pathlib import Path

from . import cache, toolchain
from .console import LabError

_BUILD = """
make --silent -C /src/samples O=/out/programs
cargo build --quiet --locked --release --manifest-path /src/tools/rdsctl/Cargo.toml
install --compare /out/cargo/release/rdsctl /out/programs
"""


def build() -> Path:
    """Return a directory that holds the samples and rdsctl."""
    if toolchain.run(["sh", "-ec", _BUILD]) != 0:
        raise LabError("the samples or rdsctl did not build")
    return cache.checkout_output() / "programs"
