"""Deletes old conversations, and copies a log into another store."""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from midstream.errors import ConversationBusy, MidstreamError
from midstream.store import ids
from midstream.store.log import COLUMNS, Log, location
from midstream.store.variables import VariableFiles
from midstream.store.writer import Write
from midstream.util.private import storing, try_lock

_ROOM_TO_WORK = 64 * 2**20
_OLD = "SELECT id FROM conversations WHERE updated < ?"
_NEXT_EVENTS = """SELECT conversation, sequence, type, data FROM events
    WHERE conversation = ? AND sequence > ? ORDER BY sequence LIMIT 500"""


def prune(store: str | None, seconds: float) -> int:
    """Delete what has not been used for that long, unless it is open. Returns how many."""
    before, place = time.time() - seconds, location(store)
    file = place / "log.db" if isinstance(place, Path) else None
    if file and file.exists() and shutil.disk_usage(file).free < _ROOM_TO_WORK:
        with suppress(MidstreamError):  # Another process has it open, and so has made its journal.
            return _prune_in_place(file.parent, before)
    log, deleted = Log(store), 0
    for (id,) in log.database.query(_OLD, before):
        with suppress(ConversationBusy):
            log.delete(id)
            deleted += 1
    if file and deleted:
        # This needs room, so it may fail.
        with suppress(sqlite3.Error), closing(sqlite3.connect(file, timeout=1)) as connection:
            connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    return deleted


def _prune_in_place(folder: Path, before: float) -> int:
    """For a full disk: with its journal in memory, SQLite needs no new byte to delete."""
    deleted = 0
    with storing(folder), closing(sqlite3.connect(folder / "log.db", timeout=1)) as file:
        file.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = MEMORY")
        try:
            for (id,) in file.execute(_OLD, [before]).fetchall():
                if lock := try_lock(folder / "locks" / ids.file_name(id)):
                    with closing(lock), file:
                        VariableFiles(folder, id).delete()
                        file.execute("DELETE FROM events WHERE conversation = ?", [id])
                        file.execute("DELETE FROM conversations WHERE id = ?", [id])
                    deleted += 1
            with suppress(sqlite3.Error):
                file.executescript("PRAGMA temp_store = MEMORY; VACUUM")
        finally:
            file.execute("PRAGMA journal_mode = WAL")
    return deleted


def copy_log(source: Log, target: Log) -> Iterator[tuple[str, bool]]:
    """Each conversation's id, and whether it was copied. One that is there, or is open, is not."""
    for row in source.database.query(f"SELECT {COLUMNS} FROM conversations ORDER BY created"):
        id = row[0]
        if target.exists(id) or not (lock := source.database.lock(id)):
            yield id, False
            continue
        with closing(lock):
            if not (theirs := target.database.lock(id)):
                yield id, False
                continue
            with closing(theirs):
                _copy_conversation(source, target, (*row[:11], bool(row[11]), row[12]))
        yield id, True


def _copy_conversation(source: Log, target: Log, row: tuple[object, ...]) -> None:
    """Its own row goes last, so one that was copied in part is copied again."""
    id, after = str(row[0]), 0
    add = "INSERT INTO events (conversation, sequence, type, data) VALUES (?, ?, ?, ?)"
    target.database.commit([Write("DELETE FROM events WHERE conversation = ?", [id])])
    while events := source.database.query(_NEXT_EVENTS, id, after):
        target.database.commit([Write(add, each) for each in events])
        after = events[-1][1]
    if saved := source.database.variables(id).read():
        target.database.variables(id).save(saved, 0, 2**50)
    marks = ", ".join("?" * len(row))
    target.database.commit([Write(f"INSERT INTO conversations ({COLUMNS}) VALUES ({marks})", row)])
