# SPDX-License-Identifier: GPL-2.0
"""Finding out about this node what the lab would have told a guest."""

import glob
import json
import os
from typing import Any

from lib import abi, info, lab, module, require
from lib.check import Failure
from lib.device import SYSFS

_NET = "/sys/class/net"


def try_to_load(name: str) -> bool:
    return module.loaded(name) or lab.attempt(f"modprobe {name}").returncode == 0


def rds_module() -> str:
    """Whichever is loaded. If none is, this loads rds_rust."""
    if module.loaded("rds_rdma"):
        return "rds_rdma"
    require.that(try_to_load("rds_rust"), "rds_rust, and modprobe cannot load it")
    return "rds_rust"


def settings(host: str, peer: str, netdev: str) -> dict[str, str]:
    """The RDS_* variables that depend on the node, without their prefix."""
    require.that(os.geteuid() == 0, "root")
    rds = rds_module()
    holders = [link["ifname"] for link in _query(f"ip -j address show to {host}/32") if link]
    if not holders or (netdev and netdev not in holders):
        raise Failure(f"{netdev or 'no network device'} {'lacks' if netdev else 'has'} {host}")
    netdev = netdev or holders[0]
    device = _rdma_device(netdev)
    require.that(device, f"an RDMA device on {netdev}")
    in_use = len(list(info.sockets_of(abi.INFO_SOCKETS)))
    require.that(not in_use, f"a node where nothing else uses RDS; {in_use} sockets are bound")
    return {
        "MODULE": rds,
        "NETDEV": netdev,
        "RDMA_DEV": device,
        "PROVIDER": _provider(device),
        "GATEWAY": _query(f"ip -j route get {peer} from {host}")[0].get("gateway", ""),
    }


def description() -> str:
    """What a report from real adapters should start with."""
    device = f"{SYSFS}/{lab.setting('RDMA_DEV')}"
    driver = os.path.basename(os.path.realpath(f"{device}/device/driver"))
    hardware = os.path.exists(f"{device}/device/driver")
    adapter = f", {driver}, firmware {lab.read(f'{device}/fw_ver')}" if hardware else ""
    return (
        f"Linux {os.uname().release}, {lab.setting('MODULE')}, {lab.setting('SELF')} on "
        f"{lab.setting('NETDEV')}, {lab.setting('RDMA_DEV')} ({lab.setting('PROVIDER')}{adapter})"
    )


def _query(command: str) -> Any:
    return json.loads(lab.output(command))


def _rdma_device(netdev: str) -> str:
    for link in _query("rdma -j link show"):
        if link.get("netdev") == netdev:
            return str(link["ifname"])
    # An IPoIB interface shares a parent with its device.
    for path in glob.glob(f"{_NET}/{netdev}/device/infiniband/*"):
        return os.path.basename(path)
    # A VLAN or a bond is served by the device beneath it.
    lower = (path.rpartition("/lower_")[2] for path in glob.glob(f"{_NET}/{netdev}/lower_*"))
    return next(filter(None, map(_rdma_device, lower)), "")


def _provider(device: str) -> str:
    path = f"{SYSFS}/{device}"
    software = not os.path.exists(f"{path}/device")
    if "RNIC" in lab.read(f"{path}/node_type"):
        return "siw" if software else "iwarp"
    if software:
        return "rxe"
    return "roce" if lab.read(f"{path}/ports/1/link_layer") == "Ethernet" else "infiniband"
