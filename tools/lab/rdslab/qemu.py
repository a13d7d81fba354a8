# SPDX-License-Identifier: GPL-2.0
"""QEMU's command line. It names only fixed paths in the root, so nothing needs escaping."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from . import adapter
from .kernel import Kernel
from .root import Mount

_ACCELERATORS = {
    "kvm": ("-accel", "kvm", "-cpu", "host"),
    "tcg": ("-accel", "tcg", "-cpu", "max"),
    # A nanosecond is one instruction.
    "icount": ("-accel", "tcg", "-cpu", "max,-erms,-fsrm", "-icount", "shift=0,sleep=off"),
}
GUEST_ROOT = "/run/guest"
_SHARE = "/run/share"
_EXPORT_OPTIONS = "security_model=none,multidevs=remap"
_KERNEL_PARAMETERS = (
    "printk.time=1",
    "printk.devkmsg=on",
    "oops=panic",
    "panic=-1",
    "rootfstype=9p",
    "rootflags=trans=virtio,version=9p2000.L,cache=loose,msize=512000",
    "ro",
)


@dataclass(frozen=True)
class _Board:
    command: tuple[str, ...]
    # For the kernel.
    parameters: tuple[str, ...]


# This CPU can have pages of 16 KiB, and lacks pointer authentication, which is slow to emulate.
_ARM64 = _Board(
    ("qemu-system-aarch64", "-M", "virt,gic-version=3", "-accel", "tcg", "-cpu", "neoverse-n1"),
    ("console=ttyAMA0",),
)


@dataclass(frozen=True)
class Machine:
    kernel: Kernel
    stage: Path
    share: Path
    accelerator: str
    cpus: int = 1
    # It has the strict adapter, and so bounce buffers, and two NUMA nodes if it has the CPUs.
    strict: bool = False
    sampled: bool = False

    def command(self, parameters: Sequence[str], devices: Sequence[str]) -> list[str]:
        mounts = [
            Mount(self.kernel.guest_root.path, GUEST_ROOT),
            Mount(self.kernel.source.path, f"{GUEST_ROOT}/linux"),
            Mount(self.stage, f"{GUEST_ROOT}/lab"),
            Mount(self.stage / "lib/modules", f"{GUEST_ROOT}/usr/lib/modules"),
            Mount(self.share, _SHARE, writable=True),
        ]
        bouncing = adapter.KERNEL_PARAMETERS if self.strict else ()
        parameters = [*self.kernel.parameters, *bouncing, *parameters]
        board = _ARM64 if self.kernel.target.foreign else _x86(self.accelerator)
        argv = [
            *_machine(board, self.cpus, "/dev/root", parameters),
            *("-m", "2G", "-kernel", f"{GUEST_ROOT}/lab/vmlinuz"),
            *(_two_nodes(self.cpus) if self.strict and self.cpus > 1 else ()),
            *(("-initrd", f"{GUEST_ROOT}/lab/initrd") if self.kernel.packaged else ()),
            *("-fsdev", f"local,id=share,path={_SHARE},{_EXPORT_OPTIONS}"),
            *("-device", "virtio-9p-pci,fsdev=share,mount_tag=share"),
            *devices,
        ]
        return self.kernel.root.command(argv, mounts)


def stock(boot: str, release: str, state: str, accelerator: str, cpus: int) -> list[str]:
    """Boot a Debian kernel from `boot`, with its console on stdio. The guest can write `state`."""
    # stock/init starts the other CPUs, for the reason given in guest.py.
    parameters = ["loglevel=5", "init=/lab/stock/init", "maxcpus=1"]
    # The initramfs would wait for a root device whose name starts with /dev.
    return [
        *_machine(_x86(accelerator), cpus, "root", parameters),
        *("-m", "4G", "-serial", "stdio", "-kernel", f"{boot}/vmlinuz-{release}"),
        *("-initrd", f"{boot}/initrd.img-{release}"),
        *("-fsdev", f"local,id=state,path={state},{_EXPORT_OPTIONS}"),
        *("-device", "virtio-9p-pci,fsdev=state,mount_tag=state"),
    ]


def _two_nodes(cpus: int) -> list[str]:
    """The kernel warns if the CPUs of one socket are on different nodes."""
    argv = ["-smp", f"sockets={cpus}"]
    for node, (first, end) in enumerate(((0, cpus // 2), (cpus // 2, cpus))):
        argv += ["-object", f"memory-backend-ram,id=node{node},size=1G"]
        argv += ["-numa", f"node,memdev=node{node},cpus={first}-{end - 1}"]
    return argv


def _x86(accelerator: str) -> _Board:
    # The check times the timer against a loop, and fails when the host is busy.
    return _Board(
        ("qemu-system-x86_64", "-M", "q35", *_ACCELERATORS[accelerator]),
        ("console=ttyS0", "no_timer_check"),
    )


def _machine(board: _Board, cpus: int, root_tag: str, parameters: Sequence[str]) -> list[str]:
    parameters = [*board.parameters, *_KERNEL_PARAMETERS, f"root={root_tag}", *parameters]
    return [
        *(*board.command, "-smp", str(cpus)),
        *("-nodefaults", "-display", "none", "-no-reboot"),
        *("-append", " ".join(parameters)),
        *("-fsdev", f"local,id=root,path={GUEST_ROOT},readonly=on,{_EXPORT_OPTIONS}"),
        *("-device", f"virtio-9p-pci,fsdev=root,mount_tag={root_tag}"),
    ]


def channels(*, log: int, control: int, output: int) -> list[str]:
    """The serial console and the two ports of guest/init, on inherited descriptors."""
    return [
        *("-chardev", f"file,id=log,path=/proc/self/fd/{log}", "-serial", "chardev:log"),
        *("-device", "virtio-serial-pci,max_ports=3"),
        *("-chardev", f"socket,id=control,fd={control}"),
        *("-device", "virtserialport,chardev=control,nr=1"),
        *("-chardev", f"socket,id=output,fd={output}"),
        *("-device", "virtserialport,chardev=output,nr=2"),
    ]


def samples_of(guest: int) -> str:
    return f"samples.{guest}"


def sampler(guest: int) -> list[str]:
    """The plugin of workloads/sampler.c, whose files are all in the share."""
    files = f"switch={_SHARE}/sampling,output={_SHARE}/{samples_of(guest)}"
    return ["-plugin", f"{_SHARE}/programs/sampler.so,{files}"]


def network(guest: int, link: int, end: int, *, page_pool: bool) -> list[str]:
    """The link with this index: an inherited socket whose other end is the other guest."""
    # virtio-net does without a page pool only if each buffer holds a whole jumbo frame.
    buffers = "" if page_pool else ",mrg_rxbuf=off,host_mtu=9000"
    mac = f"52:54:00:00:0{link}:0{guest}"
    return [
        *("-netdev", f"stream,id=link{link},server=off,addr.type=fd,addr.str={end}"),
        *("-device", f"virtio-net-pci,netdev=link{link},mac={mac},romfile={buffers}"),
    ]
