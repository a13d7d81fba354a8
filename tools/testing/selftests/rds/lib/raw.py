# SPDX-License-Identifier: GPL-2.0
"""Direct libc calls, for arguments that Python's socket module would refuse, and for EINTR."""

import ctypes
import os
import socket
import struct

_libc = ctypes.CDLL(None, use_errno=True)

# Below vm.mmap_min_addr, so never mapped.
BAD_ADDRESS = 8
BAD_POINTER = ctypes.c_void_p(BAD_ADDRESS)


def call(function: str, *args: object) -> int:
    """Call a function that returns an int. A socket stands for its descriptor."""
    plain = [arg.fileno() if isinstance(arg, socket.socket) else arg for arg in args]
    result: int = getattr(_libc, function)(*plain)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return result


def sockaddr(host: str, port: int, scope: int = 0) -> bytes:
    if ":" in host:
        packed = socket.inet_pton(socket.AF_INET6, host)
        body = struct.pack("!H4x16s", port, packed) + struct.pack("I", scope)
        return struct.pack("H", socket.AF_INET6) + body
    return struct.pack("H", socket.AF_INET) + struct.pack("!H4s8x", port, socket.inet_aton(host))


def with_family(family: int, address: bytes) -> bytes:
    return struct.pack("H", family) + address[2:]


def bind(sock: socket.socket, address: bytes) -> None:
    call("bind", sock, address, len(address))


def connect(sock: socket.socket, address: bytes) -> None:
    call("connect", sock, address, len(address))


def sendto(sock: socket.socket, data: bytes, address: bytes) -> int:
    return call("sendto", sock, data, ctypes.c_size_t(len(data)), 0, address, len(address))


def recv(sock: socket.socket, length: int) -> bytes:
    buffer = ctypes.create_string_buffer(length)
    received = call("recv", sock, buffer, ctypes.c_size_t(length), 0)
    return buffer.raw[:received]


def getsockname(sock: socket.socket) -> bytes:
    buffer = ctypes.create_string_buffer(b"\xff" * 128)
    length = ctypes.c_uint(128)
    call("getsockname", sock, buffer, ctypes.byref(length))
    return buffer.raw[: length.value]
