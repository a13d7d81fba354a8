# SPDX-License-Identifier: GPL-2.0
"""Check formatting and run the linters."""

import argparse
import os
import re
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

from .. import cache, host, layers, python_tools, toolchain
from ..console import EXIT_FAILED, say
from . import arguments

_NOT_SOURCE = {".git", ".mypy_cache", ".ruff_cache", "__pycache__", "build", "target"}
_TEST_DIRECTORIES = {"testing", "tests"}


def main() -> int:
    checks: dict[str, Callable[[], bool]] = {
        "ruff": _ruff,
        "mypy": _mypy,
        "shellcheck": _shellcheck,
        "sphinx": lambda: _succeeds(str(cache.LAB / "docs")),
        "rustfmt": _rustfmt,
        "layers": _layers,
        "mutations": lambda: _succeeds(str(cache.CHECKOUT / "tools/sim/mutate"), "--check"),
        "clippy-sim": lambda: _clippy("sim"),
        "clippy-rds": lambda: _clippy("rds"),
        "package-rds": _package,
        "clippy-rdsctl": lambda: _clippy("rdsctl"),
        "clippy-module": _clippy_module,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    arguments.add_selection(parser, "--only", list(checks), "checks")
    options = parser.parse_args()
    os.chdir(cache.CHECKOUT)
    failed = []
    for name in options.only:
        say(f"running {name}")
        if not checks[name]():
            failed.append(name)
    say(f"failed: {', '.join(failed)}" if failed else "no findings")
    return EXIT_FAILED if failed else 0


def _ruff() -> bool:
    files = _sources(".py", "python3")
    ruff = python_tools.path("ruff")
    checked = _succeeds(ruff, "check", "--no-cache", *files)
    return _succeeds(ruff, "format", "--no-cache", "--check", *files) and checked


def _mypy() -> bool:
    files = [name for name in _sources(".py") if _TEST_DIRECTORIES.isdisjoint(Path(name).parts)]
    mypy = python_tools.path("mypy")
    return _succeeds(mypy, f"--cache-dir={cache.checkout_output()}/mypy", *files)


def _shellcheck() -> bool:
    if not shutil.which("shellcheck"):
        host.install("shellcheck")
    return _succeeds("shellcheck", "--external-sources", *_sources(".sh", "(ba)?sh"))


def _rustfmt() -> bool:
    return toolchain.run(["rustfmt", "--edition", "2021", "--check", *_sources(".rs")]) == 0


def _layers() -> bool:
    found = layers.violations(cache.CHECKOUT / "rds_rust")
    for message in found:
        print(message, flush=True)
    return not found


def _clippy(crate: str) -> bool:
    cargo = ["cargo", "clippy", "--locked", "--manifest-path", f"tools/{crate}/Cargo.toml"]
    return toolchain.run([*cargo, "--all-targets", "--all-features", "--", "-D", "warnings"]) == 0


def _package() -> bool:
    """The crate builds from its package alone, and its reference has no broken link."""
    options = ["--quiet", "--locked", "--all-features", "--manifest-path", "tools/rds/Cargo.toml"]
    document = ["env", "RUSTDOCFLAGS=-Dwarnings", "cargo", "doc", "--no-deps"]
    commands = (["cargo", "package", "--allow-dirty"], document)
    return all(toolchain.run([*command, *options]) == 0 for command in commands)


def _clippy_module() -> bool:
    return _succeeds(str(cache.LAB / "build"), "--clippy")


def _succeeds(*command: str) -> bool:
    return subprocess.run(command, stdin=subprocess.DEVNULL, check=False).returncode == 0


def _sources(suffix: str, interpreter: str | None = None) -> list[str]:
    """The checkout's files that have this suffix, or that are scripts for this interpreter."""
    found = []
    for parent, directories, names in os.walk("."):
        directories[:] = set(directories) - _NOT_SOURCE
        for path in (Path(parent, name) for name in names):
            if path.suffix == suffix or (interpreter and _is_script(path, interpreter)):
                found.append(str(path))
    return sorted(found)


def _is_script(path: Path, interpreter: str) -> bool:
    if not (path.is_file() and os.access(path, os.X_OK)):
        return False
    with path.open(errors="replace") as script:
        return re.match(rf"#!.*\b{interpreter}\b", script.readline(100)) is not None
