# SPDX-License-Identifier: GPL-2.0
"""What to run, and in which guests."""

from dataclasses import dataclass, replace
from pathlib import Path

from .target import DEFAULT, Target

# With "tcp" a guest has no RDMA device.
PROVIDERS = ("rxe", "siw", "tcp")
MODULE_NAMES = {"rust": "rds_rust", "c": "rds_rdma"}
# The network of each link. A guest's address there ends in its number.
NETWORKS = ("192.0.2", "198.51.100")
ADDRESSES = {guest: f"{NETWORKS[0]}.{guest}" for guest in (1, 2)}
MAX_CPUS = 8


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    share: Path
    provider: str = "rxe"
    modules: tuple[str, ...] = ("rust", "rust")
    kernel: str = "fast"
    cpus: int = 1
    timeout: float = 600
    solo: bool = False
    # For guest 2, if it differs.
    second_kernel: str | None = None
    stock_siw: bool = False
    # The profile of each guest's strict adapter, if there is one.
    adapters: tuple[str, ...] = ()
    target: Target = DEFAULT
    # For guest 2, if it differs.
    second_arch: str | None = None
    # The share has the plugin that "make profile" uses.
    sampled: bool = False
    links: int = 1
    # With one, rxe can deadlock when a busy link ends; see kernel-faults.rst.
    page_pool: bool = True

    @property
    def guests(self) -> dict[int, str]:
        """Each guest's number, and the module that it loads."""
        return dict(enumerate(self.modules[:1] if self.solo else self.modules, start=1))

    def link_settings(self, guest: int) -> dict[str, str]:
        """The variables that describe its links. Those of the first have no number."""
        settings: dict[str, str] = {}
        for link, network in enumerate(NETWORKS[: self.links]):
            suffix = str(link + 1) if link else ""
            settings |= {
                f"RDS_SELF{suffix}": f"{network}.{guest}",
                f"RDS_PEER{suffix}": f"{network}.{3 - guest}",
                f"RDS_NETDEV{suffix}": f"eth{link}",
                f"RDS_RDMA_DEV{suffix}": "" if self.provider == "tcp" else f"{self.provider}{link}",
            }
        return settings

    def module_name(self, implementation: str) -> str:
        is_c_tcp = (implementation, self.provider) == ("c", "tcp")
        return "rds_tcp" if is_c_tcp else MODULE_NAMES[implementation]

    def kernel_of(self, guest: int) -> tuple[str, Target]:
        if guest == 1:
            return self.kernel, self.target
        arch = self.second_arch or self.target.arch
        return self.second_kernel or self.kernel, replace(self.target, arch=arch)
