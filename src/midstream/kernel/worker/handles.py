"""The files that the code has open when a standby is forked.

A forked process shares its parent's open files, with their positions and locks. So the standby
lets go of them at once, and opens them again if it takes over. A file that has changed by then
is not opened: what the standby remembers of it, such as a buffer or a page cache, is out of date.
"""

from __future__ import annotations

import fcntl
import io
import os
import re
import stat
import sys
import time
from contextlib import suppress

from .descriptors import instances

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

CLOCK_TICK_NS = 10_000_000
"""Two writes within one tick of the system's clock may leave a file with the same time."""
LOCK = re.compile(r"^lock:\s+\d+: (\w+) +\w+ +(READ|WRITE) .* (\d+) (\d+|EOF)$", re.MULTILINE)
SQLITE_SUFFIX = re.compile(r"-(wal|shm|journal)$")


class OpenFile:
    """A descriptor of a regular file or a folder, as it was at the fork."""

    def __init__(self, number: int, status: os.stat_result) -> None:
        self.number, self.status = number, status
        self.flags = fcntl.fcntl(number, fcntl.F_GETFL)
        self.inheritable = os.get_inheritable(number)
        self.path, self.position = "", 0
        self.locks: list[tuple[str, str, str, str]] = []
        with suppress(OSError):
            self.position = os.lseek(number, 0, os.SEEK_CUR)
        with suppress(OSError), open(f"/proc/self/fdinfo/{number}") as info:
            self.locks = LOCK.findall(info.read())
            if status.st_nlink:
                self.path = os.readlink(f"/proc/self/fd/{number}")
        age = time.time_ns() - status.st_mtime_ns
        if self.flags & os.O_ACCMODE != os.O_RDONLY and 0 <= age < CLOCK_TICK_NS:
            time.sleep((CLOCK_TICK_NS - age) / 1e9)

    def release(self) -> None:
        """A file with no name cannot be opened again, so it is kept. Nothing else can reach it."""
        if self.path:
            self.disable()

    def disable(self) -> None:
        """Keep the number taken, so that what still uses it fails and cannot hit another file.

        It must look like a file that is not empty and cannot be read. SQLite then leaves its
        journal for the next connection, where it would delete one that seemed to be empty.
        """
        unusable = os.open(sys.executable, os.O_PATH)
        os.dup2(unusable, self.number, inheritable=False)
        os.close(unusable)

    def reopen(self) -> bool:
        """Returns whether the file is as it was."""
        try:
            if version(os.stat(self.path or self.number)) != version(self.status):
                return False
            if self.path:
                # The flags that create or truncate a file are not among those that it reports.
                fresh = os.open(self.path, self.flags)
                os.dup2(fresh, self.number, self.inheritable)
                os.close(fresh)
            if not self.flags & os.O_PATH:
                os.lseek(self.number, self.position, os.SEEK_SET)
        except OSError:
            return False
        return True

    def lock(self) -> bool:
        """Returns whether the locks that it held were free to take again."""
        try:
            for kind, access, start, end in self.locks:
                mode = fcntl.LOCK_NB | (fcntl.LOCK_EX if access == "WRITE" else fcntl.LOCK_SH)
                if kind == "FLOCK":
                    fcntl.flock(self.number, mode)
                else:
                    length = 0 if end == "EOF" else int(end) - int(start) + 1
                    fcntl.lockf(self.number, mode, length, int(start))
        except OSError:
            return False
        return True

    @property
    def family(self) -> str:
        """The same for a database and the files that SQLite keeps beside it."""
        return SQLITE_SUFFIX.sub("", self.path) or f"a temporary file, descriptor {self.number}"


def version(status: os.stat_result) -> tuple[int, ...]:
    content = () if stat.S_ISDIR(status.st_mode) else (status.st_size, status.st_mtime_ns)
    return (status.st_dev, status.st_ino, *content)


def restore(files: list[OpenFile], variables: dict[str, Any]) -> dict[str, str]:
    """Take the files back. Returns those that were closed instead, with the variables on each."""
    stale = {file.family for file in files if not file.reopen()}
    # Closing any descriptor of a file drops the process's record locks on it, so these come last.
    stale |= {file.family for file in files if file.family not in stale and not file.lock()}
    if not stale:
        return {}
    families = {file.number: file.family for file in files if file.family in stale}
    for file in files:
        if file.number in families:
            file.disable()
    closed = close_connections(stale) | close_file_objects(families)
    return {
        os.path.relpath(family) if family.startswith(os.getcwd() + os.sep) else family: ", ".join(
            name for name, value in variables.items() if closed.get(id(value)) == family
        )
        for family in sorted(stale)
    }


def close_connections(stale: set[str]) -> dict[int, str]:
    """SQLite shares a file's locks between connections, so a stale one would block new ones."""
    closed = {}
    sqlite = sys.modules.get("_sqlite3")
    for connection in instances(sqlite.Connection) if sqlite else ():
        with suppress(Exception):  # It may be closed already.
            cursor = connection.cursor()
            cursor.row_factory = None
            try:
                paths = {os.fsdecode(row[2]) for row in cursor.execute("PRAGMA database_list")}
            except connection.OperationalError:  # An older SQLite reads the file for this.
                paths = stale
            if paths & stale:
                closed[id(connection)] = min(paths & stale)
                connection.close()
    return closed


def close_file_objects(families: dict[int, str]) -> dict[int, str]:
    """Closing the raw file under a buffer drops the buffer's bytes, which must not be written."""
    found = []
    kinds = (io.FileIO, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.TextIOWrapper)
    for file in instances(*kinds):
        with suppress(Exception):
            found.append((file, families[file.fileno()]))
    for file, _ in found:
        if isinstance(file, io.FileIO):
            with suppress(OSError):
                file.close()
    return {id(file): family for file, family in found}
