# SPDX-License-Identifier: GPL-2.0
"""The host's end of one running guest. The other end is guest/init."""

import os
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from . import process, qemu
from .kernel_log import KernelLog

# Takes a guest's number and one line that its command printed.
OutputSink = Callable[[int, str], None]
# The host's descriptor, and QEMU's.
Ends = tuple[int, int]


def _socket_pair() -> Ends:
    host_end, guest_end = socket.socketpair()
    return host_end.detach(), guest_end.detach()


def _is_set(setting: str) -> bool:
    return os.environ.get(setting, "") not in ("", "0")


class Channel:
    """A stream of lines from a guest, up to the end marker."""

    def __init__(self, ends: Ends, on_line: Callable[[str], None], end_marker: str) -> None:
        self.host_end, self.guest_end = ends
        self.ended = False
        self.closed = False
        self._on_line = on_line
        self._end_marker = end_marker
        self._partial = b""

    def fileno(self) -> int:
        return self.host_end

    def read(self) -> None:
        try:
            data = os.read(self.host_end, 1 << 16)
        except ConnectionResetError:
            data = b""
        self.closed = not data
        *lines, self._partial = (self._partial + data).split(b"\n")
        for line in lines:
            self._deliver(line)
        if self.closed:
            self.flush()

    def flush(self) -> None:
        """Deliver a last line that has no newline."""
        if self._partial:
            self._deliver(self._partial)
            self._partial = b""

    def _deliver(self, raw: bytes) -> None:
        line, marker, _ = raw.decode(errors="replace").rstrip("\r").partition(self._end_marker)
        if not self.ended and (line or not marker):
            self._on_line(line)
        self.ended = self.ended or bool(marker)


class Guest:
    def __init__(self, number: int, sink: OutputSink, end_marker: str) -> None:
        self.number = number
        self.verbose = _is_set("RDS_LAB_KERNEL_LOG")
        self.log = KernelLog(show_all=self.verbose)
        # The last stage that init reported, and the command's exit status once it has one.
        self.stage = "booting"
        self.status: int | None = None
        # The serial port writes single bytes. A socket holds few of those, and then some are lost.
        self.console = Channel(os.pipe(), lambda line: self._show(self.log.add(line)), end_marker)
        self.control = Channel(_socket_pair(), self._on_control, end_marker)
        self.output = Channel(_socket_pair(), lambda line: sink(number, line), end_marker)
        self.channels = (self.console, self.control, self.output)

    @property
    def died(self) -> bool:
        return all(channel.closed for channel in self.channels)

    @property
    def finished(self) -> bool:
        return self.console.ended and self.output.ended

    @contextmanager
    def running(
        self, machine: qemu.Machine, links: Sequence[socket.socket], page_pool: bool
    ) -> Iterator[None]:
        inherited = [channel.guest_end for channel in self.channels]
        log, control, output = inherited
        devices = qemu.channels(log=log, control=control, output=output)
        if machine.sampled:
            devices += qemu.sampler(self.number)
        # With a page pool, a fault of rxe's own trips lockdep; see kernel-faults.rst.
        default = "1" if page_pool and machine.kernel.flavour.name != "debug" else "0"
        page_pool = os.environ.get("RDS_LAB_PAGE_POOL", default) == "1"
        for index, link in enumerate(links):
            inherited.append(link.detach())
            devices += qemu.network(self.number, index, inherited[-1], page_pool=page_pool)
        # Level 5 lets warnings through. init raises it once the noise of booting is over.
        parameters = [f"loglevel={8 if self.verbose else 5}", "init=/lab/init"]
        # Enabling a PCI device changes the memory map, and QEMU 10.0's TCG may then abort at
        # another CPU's access to a device. So init starts the other CPUs.
        parameters.append("maxcpus=1")
        command = machine.command([*parameters, f"RDS_GUEST={self.number}"], devices)
        with ExitStack() as stack:
            for channel in self.channels:
                stack.callback(os.close, channel.host_end)
            stack.enter_context(process.started(command, pass_fds=inherited))
            for end in inherited:
                os.close(end)
            yield

    def tell(self, order: str) -> None:
        # A guest that has died is noticed when its channels close.
        with suppress(BrokenPipeError, ConnectionResetError):
            os.write(self.control.host_end, f"{order}\n".encode())

    def show_kernel_log(self) -> None:
        self._show(self.log.show_from_now_on())

    def _on_control(self, line: str) -> None:
        self.stage, _, status = line.partition(" ")
        if status:
            self.status = int(status)

    def _show(self, lines: list[str]) -> None:
        for line in lines:
            print(f"[{self.number}] kernel: {line}", file=sys.stderr, flush=True)
