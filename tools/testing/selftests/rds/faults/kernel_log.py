# SPDX-License-Identifier: GPL-2.0
"""What the kernel logs from a given moment on."""

import os


class KernelLog:
    def __init__(self) -> None:
        self._file = os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK)
        os.lseek(self._file, 0, os.SEEK_END)
        self._lines: list[str] = []

    def lines_with(self, text: str) -> list[str]:
        try:
            while True:
                self._lines.append(os.read(self._file, 8192).decode().partition(";")[2].strip())
        except BlockingIOError:
            return [line for line in self._lines if text in line]
