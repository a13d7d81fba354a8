# SPDX-License-Identifier: GPL-2.0
"""rdsctl top, in a terminal that tmux provides."""

import os
import re
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from lib import check, congestion, lab, module, require, traffic
from lib.case import case
from lib.node import Node
from userspace import programs
from userspace.programs import each_module, expect_in, native_rxe, rdsctl

# What a shell would find once top has ended.
AFTERWARDS = 'echo "status $?"; stty -a | grep -o ".icanon"; exec sleep 600'


def tmux(*arguments: str) -> str:
    server = [require.program("tmux"), "-f", "/dev/null", "-S", f"/tmp/tmux.{os.getpid()}"]
    return subprocess.run([*server, *arguments], capture_output=True, text=True, check=True).stdout


@contextmanager
def terminal(flags: str) -> Iterator[None]:
    script = f"echo before; {programs.path('rdsctl')} top {flags}; {AFTERWARDS}"
    tmux("new-session", "-d", "-x", "100", "-y", "24", "sh", "-c", script)
    try:
        yield
    finally:
        tmux("kill-server")


def wait_for_screen(pattern: str) -> None:
    check.wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p"), re.MULTILINE))


def expect_restored() -> None:
    wait_for_screen("icanon")
    check.equal(tmux("capture-pane", "-p").split(), ["before", "status", "0", "icanon"], "screen")
    modes = tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}")
    check.equal(modes, "0 1\n", "alternate screen and cursor")


@case(native_rxe)
def follows_traffic_congestion_and_size(node: Node) -> None:
    link = traffic.establish(node, node.link(rcvbuf=congestion.LIMIT))
    if not node.first:
        node.hear()
        node.tell(congestion.fill(link))
        return
    host, port = link.sock.getsockname()
    lab.write("/proc/self/comm", "x\x1b[2Jy")
    # Updates come only from the space bar, so each covers exactly what was done before it.
    with terminal("-d 600"):
        wait_for_screen(rf"^{host}:{port} +0 +\d+ +no +x\\u\{{1b\}}\[2Jy")
        node.tell()
        node.hear()
        tmux("send-keys", "Space")
        wait_for_screen(rf"^{host}:{port} +{congestion.LIMIT + 1} +\d+ +yes ")
        wait_for_screen(rf"Waiting\nup +{host} +{node.peer_host} +0 +0 +[1-9]\d* ")
        wait_for_screen(r"1 congested$")

        tmux("resize-window", "-x", "30", "-y", "8")
        wait_for_screen(
            rf"\AModule: rds_rust.{{1,14}}\nSent: .*\n\nState.*\n.*\n\nSocket.*\n{host}"
        )
        tmux("resize-window", "-x", "100", "-y", "24")
        wait_for_screen(r"1 congested$")
        tmux("send-keys", "q")
        expect_restored()


@case(native_rxe, local=True)
def updates_outlives_the_module_and_ends_cleanly(node: Node) -> None:
    with terminal("-d 0.2"):
        wait_for_screen("Sockets: 0,")
        node.bind()
        wait_for_screen("Sockets: 1,")
        tmux("send-keys", "C-c")
        expect_restored()
    with terminal("-d 600"):
        wait_for_screen("^Module: ")
        node.close_sockets()
        for change, shown in ((module.unload, "no RDS module is loaded"), (module.load, "Module:")):
            change()
            tmux("send-keys", "Space")
            wait_for_screen(rf"\A{shown}")
        shell = tmux("display-message", "-p", "#{pane_pid}").strip()
        os.kill(int(lab.output(f"pgrep -P {shell}")), signal.SIGTERM)
        expect_restored()


@case(each_module)
def batch_mode_is_plain_text(node: Node) -> None:
    traffic.establish(node, node.link())
    if node.first:
        text = rdsctl("top -b -n 2 -d 0.01", root=False)
        check.equal((text.count("Module: "), "\x1b" in text), (2, False), "updates, and escapes")
        expect_in(text, node.peer_host, "Sockets: 1,", "Sent: 0 msg/s, 0.00 MB/s")
        programs.expect_error("top", 1, "not a terminal: use --batch")
