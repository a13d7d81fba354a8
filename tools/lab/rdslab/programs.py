# SPDX-License-Identifier: GPL-2.0
"""Building this checkout's user-space programs for the guests."""

from pathlib import Path

from . import cache, toolchain
from .console import LabError

_BUILD = """
make --silent -C /src/samples O=/out/programs
build='cargo build --quiet --locked --release --manifest-path'
$build /src/tools/rdsctl/Cargo.toml
# Nothing times these, and optimizing them takes five times as long as building them.
unoptimized='--config profile.release.package.rds.opt-level=0'
$build /src/tools/rds/Cargo.toml --all-features --examples $unoptimized
cd /out/cargo/release
install --compare rdsctl examples/guest_checks /out/programs
install --compare examples/block_store /out/programs/rust_block_store
for path in $(grep -l 'fn main' /src/tools/rds/released/*.rs); do
    install --compare "examples/released_$(basename "$path" .rs)" /out/programs
done
for path in $(grep -l '^fn main' /src/samples/rust/*.rs); do
    name=$(basename "$path" .rs)
    install --compare "examples/$name" "/out/programs/rust_$name"
done
for path in /src/samples/python/*.py; do
    install --compare "$path" "/out/programs/python_$(basename "$path" .py)"
done
"""


def build() -> Path:
    """Return a directory that holds rdsctl, the crate's checks and the samples.

    Those in C are called rds_NAME, and the others rust_NAME and python_NAME. Those that were
    written for the released crate are called released_NAME.
    """
    if toolchain.run(["sh", "-ec", _BUILD]) != 0:
        raise LabError("the samples or rdsctl did not build")
    return cache.checkout_output() / "programs"
