# SPDX-License-Identifier: GPL-2.0
"""The two nodes of a run: those that the variables name, or a pair made of software devices."""

import os
from contextlib import ExitStack
from typing import NamedTuple

from lib import device, lab, require
from lib.check import Failure
from lib.config import Site
from standalone import probe
from standalone.variables import Variables

# Reserved for documentation. The cases use the other two such ranges.
_SOFTWARE_HOSTS = ("203.0.113.1", "203.0.113.2")
_DRIVERS = {"rxe": "rdma_rxe", "siw": "siw"}
# It prevails over a strict setting for all devices.
_LOOSE = "2"


class End(NamedTuple):
    """One node, and the way to run a command on it."""

    host: str
    host6: str = ""
    # If this is empty, it is the network device that has the address.
    netdev: str = ""
    netns: str = ""
    ssh: str = ""


class Topology(NamedTuple):
    site: Site
    local: End
    remote: End
    # The namespaces exist only for this run.
    private: bool = False


def named(variables: Variables) -> Topology:
    kind = variables.choice("REMOTE_TYPE", "ssh", "netns")
    target = variables.required("REMOTE_ARGS")
    hosts, hosts6 = variables.addresses(4), variables.addresses(6)
    if not hosts[0] and not hosts6[0]:
        raise Failure("NETIF is set, so LOCAL_V4 and REMOTE_V4 must be too")
    require.that(hosts[0], "LOCAL_V4 and REMOTE_V4; IPv6 alone is not enough")
    local = End(hosts[0], hosts6[0], netdev=variables.get("NETIF"))
    if kind == "ssh":
        return Topology(Site.MACHINES, local, End(hosts[1], hosts6[1], ssh=target))
    return Topology(Site.NAMESPACES, local, End(hosts[1], hosts6[1], netns=target))


def software(variables: Variables, cleanup: ExitStack) -> Topology:
    """A veth pair with an RDMA device at each end. `cleanup` takes it all away again."""
    provider = variables.choice("PROVIDER", *_DRIVERS)
    # siw and the C module work only in the initial namespace.
    can_part = provider == "rxe" and probe.rds_module() == "rds_rust"
    parted = variables.flag("NAMESPACES", default=can_part)
    require.that(can_part or not parted, "rxe and rds_rust, for NAMESPACES=yes")
    for driver in ("veth", _DRIVERS[provider]):
        require.that(probe.try_to_load(driver), f"the {driver} module, or NETIF")

    names = [f"rds{os.getpid()}{side}" for side in "ab"]
    ends = [
        End(host, netdev=name, netns=name if parted else "")
        for host, name in zip(_SOFTWARE_HOSTS, names, strict=True)
    ]
    if parted:
        for name in names:
            lab.output(f"ip netns add {name}")
            cleanup.callback(lab.output, f"ip netns delete {name}")
    near, far = (f"{end.netdev} netns {end.netns}" if parted else end.netdev for end in ends)
    lab.output(f"ip link add {near} type veth peer name {far}")
    cleanup.callback(_run, ends[0], f"ip link delete {names[0]}")
    for end, name in zip(ends, names, strict=True):
        if parted:
            _run(end, "ip link set lo up")
        else:
            # What arrives here comes from an address of this same namespace.
            lab.write(f"/proc/sys/net/ipv4/conf/{name}/accept_local", "1")
            lab.write(f"/proc/sys/net/ipv4/conf/{name}/rp_filter", _LOOSE)
        _run(end, f"ip address add {end.host}/24 dev {name}")
        # A RoCE path then has the largest MTU that there is.
        _run(end, f"ip link set {name} mtu 9000 up")
    for end, name in zip(ends, names, strict=True):
        _run(end, f"rdma link add {name} type {provider} netdev {name}")
        cleanup.callback(_remove_device, end)
    return Topology(Site.NAMESPACES if parted else Site.DEVICES, ends[0], ends[1], private=parted)


def entering(end: End) -> list[str]:
    """What to put before a command. Unlike `ip netns exec`, this keeps debugfs in view."""
    return [require.program("nsenter"), f"--net=/run/netns/{end.netns}"] if end.netns else []


def _run(end: End, command: str) -> None:
    lab.output(" ".join([*entering(end), command]))


def _remove_device(end: End) -> None:
    # An interrupted case may have removed it already.
    if os.path.exists(f"{device.SYSFS}/{end.netdev}"):
        _run(end, f"rdma link delete {end.netdev}")
