"""Pipes that carry lines, as the supervisor and the worker both use them."""

from __future__ import annotations

import os
import select

CHUNK = 16 * os.sysconf("SC_PAGE_SIZE")
"""What a pipe holds. A larger read would map and unmap its buffer each time."""


class Pipe:
    def __init__(self) -> None:
        self.reader, self.writer = os.pipe()

    def take(self) -> bytes:
        """Everything that is in the pipe now."""
        return os.read(self.reader, CHUNK) if select.select([self.reader], [], [], 0)[0] else b""


def lines(buffer: bytearray, data: bytes) -> list[bytes]:
    """Add data to a buffer, and take out the lines that are now whole."""
    buffer += data
    if b"\n" not in data:
        return []
    *whole, buffer[:] = bytes(buffer).split(b"\n")
    return whole


def write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(descriptor, rest) :]
