# SPDX-License-Identifier: GPL-2.0
"""The wire format, written a second time so that a test can get it wrong on purpose."""

import socket
import struct

PORT = 18634

GREETING = 0x01
THROTTLED = 0x04

HEADER = struct.Struct("!BBHH2xQ")
RECORD = struct.Struct("!QIHH")
UPDATE = struct.Struct("!HQ")
_GREETING = struct.Struct("!QQQI4x")
_HELLO = struct.Struct("!4s4sBBHB15x4s")
_CLASSIC = struct.Struct("!QQIHH6xH16x")

# The RDS ports of the node under test and of the misbehaving peer.
VICTIM_PORT = 4000
ROGUE_PORT = 4001
CLASSIC_FRAGMENT = 4096


def hello(
    sender: str, receiver: str, tos: int, native: bool = True, version: tuple[int, int] = (3, 1)
) -> bytes:
    hosts = socket.inet_aton(sender), socket.inet_aton(receiver)
    return _HELLO.pack(*hosts, *version, 0b11, tos, b"RSN\1" if native else b"")


def header(
    flags: int = 0, updates: int = 0, grant: int = 0, window: int = 8, ack: int = 0
) -> bytes:
    return HEADER.pack(flags, updates, grant, window, ack)


def greeting(grant: int, generation: int = 1, frame_size: int = 16384) -> bytes:
    return header(GREETING, grant=grant) + _GREETING.pack(generation, 0, 0, frame_size)


def record(sequence: int, payload: bytes, length: int | None = None) -> bytes:
    stated = len(payload) if length is None else length
    return RECORD.pack(sequence, stated, ROGUE_PORT, VICTIM_PORT) + payload


def classic(sequence: int, payload: bytes, length: int | None = None, checksum: int = 0) -> bytes:
    """A checksum of 0 stands for none."""
    stated = len(payload) if length is None else length
    return _CLASSIC.pack(sequence, 0, stated, ROGUE_PORT, VICTIM_PORT, checksum) + payload
