# SPDX-License-Identifier: GPL-2.0
"""A second Debian root, which has Debian's own kernel and no build tool that the package omits."""

import shlex
from pathlib import Path

from . import cache, root, source
from .root import Root

_PROVISION = cache.LAB / "stock/provision"
_CONTROL = cache.CHECKOUT / "tools/packaging/debian/rds-rust-dkms.control"
_PACKAGES = ("initramfs-tools", "iproute2", "kmod", "make", "systemd")

METADATA = "/var/cache/rds_rust"


def ensure() -> Root:
    key = cache.key(*_PACKAGES, _PROVISION.read_text(), _CONTROL.read_text())
    entry = cache.Entry(cache.directory("roots") / f"stock-{key}")

    def build() -> None:
        # Uploaded, since the hook may run as a user who cannot read the checkout.
        hooks = [
            f"upload {shlex.quote(str(_PROVISION))} /tmp/provision",
            f"upload {shlex.quote(str(_CONTROL))} /tmp/control",
            f'sh "$1/tmp/provision" "$1" {root.SUITE} {source.SERIES} "$1/tmp/control"',
        ]
        root.bootstrap(entry, _PACKAGES, [f"--customize-hook={hook}" for hook in hooks])
        (entry.path / METADATA.lstrip("/")).mkdir()

    entry.ensure(build)
    return Root(entry.path)


def release(boot: Path) -> str:
    """Of the only kernel in that directory."""
    (image,) = boot.glob("vmlinuz-*")
    return image.name.removeprefix("vmlinuz-")


def metadata_cache(stock: Root) -> Path:
    return cache.directory("metadata", stock.path.name)
