"""Folders, files and locks that only their owner can use."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from midstream.errors import MidstreamError


@contextmanager
def storing(folder: Path) -> Iterator[None]:
    """Turns a fault of the disk or the database into an error that says how to fix it."""
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        reason = getattr(error, "strerror", None) or error
        raise MidstreamError(
            f"Cannot use {folder}: {reason}. Free some space or fix it, or move MIDSTREAM_HOME."
        ) from error


def make_private(folder: Path) -> Path:
    with suppress(FileExistsError):
        folder.parent.mkdir(0o700, parents=True)
    folder.mkdir(0o700, exist_ok=True)
    return folder


def write_private(path: Path, *parts: bytes) -> None:
    """Replaces a file atomically."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with open(descriptor, "wb") as file:
            file.writelines(parts)
        os.replace(draft, path)
    except BaseException:
        os.unlink(draft)
        raise


def try_lock(path: Path, seconds: float = 0) -> sqlite3.Connection | None:
    """A lock that lasts until it is closed or its process dies, or `None` if it is held.

    SQLite's lock is portable, holds between threads too, and is not inherited by a fork.
    """
    lock = sqlite3.connect(path, timeout=seconds, isolation_level=None, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock


def is_locked(path: Path) -> bool:
    if lock := try_lock(path):
        lock.close()
    return lock is None


@contextmanager
def locked(path: Path) -> Iterator[None]:
    if not (lock := try_lock(path, seconds=120)):
        raise MidstreamError(f"Another Midstream keeps {path.parent} locked. Stop it, and retry.")
    try:
        yield
    finally:
        lock.close()
