# SPDX-License-Identifier: GPL-2.0
"""Checking that the module's imports point one way. Documentation/architecture.rst says why."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePath

# Each may use those after it, and the leaves.
_UPPER_LAYERS = ("socket", "netns", "connection", "transport", "session")
# These use nothing else of the module. The leaves are the other files beside lib.rs.
_BASE_LAYERS = ("proto", "sys")
# The module! macro defines the last two, at the top of the crate.
_KERNEL = ("kernel", "LocalModule", "THIS_MODULE")
# Who may name what is behind the seam. Regions and RDMA operations are part of the socket
# interface, and the tracepoints report on queue pairs.
_BEHIND_THE_SEAM: dict[tuple[str, ...], tuple[str, ...]] = {
    ("sys", "rdma"): ("transport", "trace"),
    ("transport", "rdma"): ("socket",),
}

_COMMENT = re.compile(r"//.*")
_TOKEN = re.compile(r"\w+|::|\S")

RustPath = tuple[str, ...]


def violations(top: Path) -> list[str]:
    """A message for each path in the crate at `top` that points the wrong way."""
    found = []
    for file in sorted(set(top.rglob("*.rs")) - {top / "lib.rs"}):
        name = file.relative_to(top)
        module = _module_of(name)
        for path in _paths(file.read_text(), module):
            if not _allowed(module[0], path):
                found.append(f"{top.name}/{name}: {module[0]} may not use {'::'.join(path)}")
    return found


def _module_of(name: PurePath) -> RustPath:
    parts = name.with_suffix("").parts
    return parts[:-1] if parts[-1] == "mod" else parts


def _allowed(user: str, path: RustPath) -> bool:
    used = path[0]
    if used == user:
        return True
    if used in _KERNEL:
        return user != "proto"
    if user in _BASE_LAYERS:
        return False
    if path[:2] in _BEHIND_THE_SEAM:
        return user in _BEHIND_THE_SEAM[path[:2]]
    if used in _UPPER_LAYERS:
        return user in _UPPER_LAYERS[: _UPPER_LAYERS.index(used)]
    return True


def _paths(source: str, module: RustPath) -> Iterator[RustPath]:
    """Each path that starts with crate, super or kernel, from the crate's root."""
    tokens = [*_TOKEN.findall(_COMMENT.sub("", source)), "", ""]
    for index, token in enumerate(tokens):
        starts = tokens[index - 1] != "::" and tokens[index + 1 : index + 2] == ["::"]
        if starts and token in ("crate", "super", "kernel"):
            paths, _ = _use_tree(tokens, index, module if token == "super" else ())
            yield from filter(None, paths)


def _use_tree(tokens: list[str], index: int, path: RustPath) -> tuple[list[RustPath], int]:
    """Expand the braces of the path that starts at `index`. Also return where it ends."""
    while tokens[index] != "{":
        if tokens[index] == "super":
            path = path[:-1]
        elif tokens[index] not in ("crate", "self"):
            path = (*path, tokens[index])
        if tokens[index + 1] != "::":
            return [path], index + (3 if tokens[index + 1] == "as" else 1)
        index += 2
    paths = []
    index += 1
    while tokens[index] != "}":
        inner, index = _use_tree(tokens, index, path)
        paths += inner
        index += tokens[index] == ","
    return paths, index + 1
