# SPDX-License-Identifier: GPL-2.0
"""The pinned linters and Sphinx, which are installed in the cache on first use."""

import importlib.util
import sys

from . import cache, host, process
from .console import step


def path(name: str) -> str:
    requirements = cache.LAB / "requirements.txt"
    key = cache.key(sys.version, requirements.read_text())
    tools = cache.Entry(cache.directory("python") / key)

    def install() -> None:
        if not importlib.util.find_spec("ensurepip"):
            host.install("python3-venv")
        with step("installing ruff, mypy and Sphinx in the cache", "under a minute"):
            venv = [sys.executable, "-m", "venv", "--clear", str(tools.path)]
            process.run_logged(venv, tools.log)
            pip = [str(tools.path / "bin/python"), "-m", "pip"]
            process.run_logged([*pip, "install", "-r", str(requirements)], tools.log)

    tools.ensure(install)
    return str(tools.path / "bin" / name)
