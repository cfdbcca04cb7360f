"""The file descriptors that the code has open."""

from __future__ import annotations

import fcntl
import os
import stat
import sys
from contextlib import suppress

MAX_DESCRIPTOR = 256
"""How far to look where the system does not list them."""


def open_descriptors(ours: set[int]) -> dict[int, os.stat_result]:
    """Each with its file's status. The standard streams and `ours` are left out."""
    for loop in getattr(sys.modules.get(f"{__package__}.awaiting"), "LOOPS", ()):
        if not loop.is_closed():
            ours = ours | {loop._ssock.fileno(), loop._csock.fileno()}
    try:
        numbers = set(map(int, os.listdir("/proc/self/fd")))
    except OSError:
        numbers = set(range(MAX_DESCRIPTOR))
    found = {}
    for number in numbers - {0, 1, 2} - ours:
        with suppress(OSError):
            found[number] = os.fstat(number)
    return found


def writable_files(ours: set[int]) -> set[int]:
    """The descriptors through which the code can write a regular file."""
    return {
        number
        for number, status in open_descriptors(ours).items()
        if stat.S_ISREG(status.st_mode) and is_writable(number)
    }


def is_writable(number: int) -> bool:
    try:
        return fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
    except OSError:  # Another thread has just closed it.
        return False


def instances(*kinds: type) -> list:  # type: ignore[type-arg]
    """Every live object of these classes. It visits the whole heap, so it is used sparingly."""
    import gc

    return [item for item in gc.get_objects() if issubclass(type(item), kinds)]
