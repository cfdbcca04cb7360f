"""The log in SQLite: one connection, which all of a process's conversations share."""

import os
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from midstream.errors import MidstreamError
from midstream.store.ids import file_name
from midstream.store.migrations import is_current, migrate
from midstream.store.variables import VariableFiles
from midstream.store.writer import Write, WriteQueue
from midstream.util.private import is_locked, locked, make_private, storing, try_lock

_MOST_INLINE_CHARS = 200_000
_COMMITS_BETWEEN_CHECKPOINTS = 300  # Counted for each conversation, and about three pages each.
_MOST_WAL_PAGES = 10_000
_opening = threading.Lock()


class SqliteDatabase:
    """A `Database` in a folder, which also holds its locks and saved variables."""

    mentions = """EXISTS (SELECT 1 FROM json_tree(events.data) AS node
        WHERE node.key IN ('task', 'text', 'code', 'answer') AND instr(casefold(node.atom), ?)
        AND node.atom IS NOT NULL)"""

    def __init__(self, path: Path) -> None:
        self.folder = path.parent
        self._mutex = threading.RLock()
        self.queue = WriteQueue(self._commit_in_background)
        self._commits = 0
        self._checkpointing = threading.Lock()
        self._connection = connection = _open(path)
        self._checkpointer = _open(path)
        if not is_current(connection):
            # SQLite does not wait its turn to switch to WAL.
            with locked(make_private(self.folder / "locks") / "migration"):
                connection.execute("PRAGMA journal_mode = WAL")
                migrate(connection)
        connection.execute("PRAGMA synchronous = NORMAL")
        connection.execute("PRAGMA secure_delete = ON")
        # A commit that passes this size checkpoints too, and so makes its caller wait for the disk.
        connection.execute(f"PRAGMA wal_autocheckpoint = {_MOST_WAL_PAGES}")
        connection.create_function("casefold", 1, lambda text: str(text).casefold())
        # The event loop commits through this one, which waits for no lock and never checkpoints.
        self._inline = _open(path)
        for setting in "synchronous = NORMAL", "secure_delete = ON", "wal_autocheckpoint = 0":
            self._inline.execute(f"PRAGMA {setting}")
        self._inline.execute("PRAGMA busy_timeout = 0")

    def commit(self, writes: Sequence[Write] = (), only: str | None = None) -> None:
        """Commits what waits and then `writes`. If it fails, only `writes` are dropped.

        Each conversation in a commit costs a page of the index, so `only` names the one in a hurry.
        """
        with self._mutex, storing(self.folder):
            self._commit(self._connection, writes, only)

    def try_commit(self, conversation: str) -> bool:
        """Commits a conversation's writes if that is quick, and returns whether it did."""
        if self.queue.chars(conversation) > _MOST_INLINE_CHARS:
            return False
        if not self._mutex.acquire(blocking=False):
            return False
        try:
            self._commit(self._inline, (), conversation)
        except sqlite3.Error:
            return False
        finally:
            self._mutex.release()
        return True

    def _commit(
        self, connection: sqlite3.Connection, writes: Sequence[Write], only: str | None
    ) -> None:
        with self.queue.batch(only) as batch:
            if not (batch or writes):
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                is_current(connection)  # Raises if a newer Midstream has migrated it since.
                for each in (*batch.values(), writes):
                    for statement, values in each:
                        connection.execute(statement, values)
            self._commits += len(batch)

    def query(self, statement: str, *values: Any, only: str | None = None) -> list[Any]:
        """It sees all that waits, or what waits for the conversation that `only` names."""
        with self._mutex, storing(self.folder):
            with suppress(MidstreamError):  # A log that cannot be written can still be read.
                self.commit(only=only)
            return self._connection.execute(statement, values).fetchall()

    def lock(self, id: str) -> sqlite3.Connection | None:
        with storing(self.folder):
            return try_lock(self._lock_path(id), seconds=0.1)  # A listing may hold it for a moment.

    def is_locked(self, id: str) -> bool:
        with storing(self.folder):
            return is_locked(self._lock_path(id))

    def variables(self, id: str) -> VariableFiles:
        return VariableFiles(self.folder, id)

    def erase(self, id: str) -> None:
        with storing(self.folder):
            self.variables(id).delete()
            self._lock_path(id).unlink(missing_ok=True)
        self.checkpoint("TRUNCATE")  # Old pages hold its text.

    def _lock_path(self, id: str) -> Path:
        return make_private(self.folder / "locks") / file_name(id)

    def checkpoint(self, mode: Literal["PASSIVE", "TRUNCATE"]) -> None:
        """Moves the WAL into the database. Commits go on beside a passive one."""
        with self._checkpointing, storing(self.folder):
            self._checkpointer.execute(f"PRAGMA wal_checkpoint({mode})").fetchall()

    def _commit_in_background(self) -> None:
        self.commit()
        if self._commits >= _COMMITS_BETWEEN_CHECKPOINTS:
            self._commits = 0
            self.checkpoint("PASSIVE")


def _open(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=30, isolation_level=None, check_same_thread=False)


def connect(folder: Path) -> SqliteDatabase:
    path = folder / "log.db"
    with _opening, storing(folder):
        # Created here for its mode, which SQLite copies to the files beside it.
        if not path.exists():
            make_private(folder)
            path.touch(0o600)
        return _shared(path, path.stat().st_ino, os.getpid())


@lru_cache(maxsize=4)
def _shared(path: Path, inode: int, process: int) -> SqliteDatabase:
    """A connection is of no use once its file is replaced, or in a forked child."""
    return SqliteDatabase(path)
