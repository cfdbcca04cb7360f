"""A conversation's saved variables, in PostgreSQL."""

import io
import json
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any, BinaryIO

import psycopg

from midstream.store.database import Database
from midstream.store.variables import MOST_VERSIONS, SavedVariables, chunks
from midstream.store.writer import Write

Connection = psycopg.Connection[Any]

_ADD_PART = "INSERT INTO variable_files VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_PART = "SELECT data FROM variable_files WHERE (conversation, name, part) = (?, ?, ?)"
_LATEST = """SELECT data, lost, sequence, files FROM variables
    WHERE conversation = ? AND sequence < ? ORDER BY sequence DESC LIMIT 1"""
_DROP_FORMER = "DELETE FROM variables WHERE conversation = $1 AND sequence >= $2"
# Each file counts once, for the newest version that names it.
_DROP_OLDEST = """WITH sizes AS (
        SELECT (SELECT max(sequence) FROM variables WHERE conversation = $1 AND name = ANY(files))
        AS sequence, sum(length(data)) AS size FROM variable_files WHERE conversation = $1
        GROUP BY name
        UNION ALL SELECT sequence, length(data) FROM variables WHERE conversation = $1
    ), totals AS (
        SELECT sequence, rank() OVER newest AS age, sum(sum(size)) OVER newest AS total
        FROM sizes WHERE sequence IS NOT NULL GROUP BY sequence
        WINDOW newest AS (ORDER BY sequence DESC))
    DELETE FROM variables WHERE conversation = $1 AND sequence IN (
        SELECT sequence FROM totals WHERE age > 1 AND (age > $2 + 1 OR total > 2 * $3::numeric))"""
_DROP_UNUSED = """DELETE FROM variable_files WHERE conversation = $1
    AND name NOT IN (SELECT unnest(files) FROM variables WHERE conversation = $1)"""


class PostgresVariables:
    """`as_writer` runs a transaction, unless another process has taken the conversation over."""

    def __init__(
        self, database: Database, id: str, as_writer: Callable[[Callable[[Connection], None]], None]
    ) -> None:
        self._database, self._id, self._as_writer = database, id, as_writer

    def save(self, saved: SavedVariables, keep_before: int, most_bytes: int) -> None:
        id, room = self._id, most_bytes
        named = self._database.query(
            "SELECT files FROM variables WHERE conversation = ?", id, only=id
        )
        for name in saved.files.keys() - {name for (files,) in named for name in files}:
            with saved.files[name]() as file:
                # A part at a time, so that other conversations' commits go in between.
                for part, data in enumerate(chunks(file, room)):
                    row = [id, name, part, data]
                    self._database.commit([Write(_ADD_PART, row)], only=id)
                    room -= len(data)

        def write(connection: Connection) -> None:
            connection.execute(_DROP_FORMER, [id, min(keep_before, saved.sequence)])
            row = [id, saved.sequence, json.dumps(saved.lost), list(saved.files), saved.data]
            connection.execute("INSERT INTO variables VALUES ($1, $2, $3, $4, $5)", row)
            connection.execute(_DROP_OLDEST, [id, MOST_VERSIONS, most_bytes])
            connection.execute(_DROP_UNUSED, [id])

        self._as_writer(write)

    def read(self, before: int | None = None) -> SavedVariables | None:
        rows = self._database.query(_LATEST, self._id, before or 2**62, only=self._id)
        for data, lost, sequence, files in rows:
            openers = {name: partial(self._open, name) for name in files}
            return SavedVariables(data, json.loads(lost), sequence, openers)
        return None

    def _open(self, name: str) -> BinaryIO:
        def parts() -> Iterator[bytes]:
            for part in count():
                if not (rows := self._database.query(_PART, self._id, name, part, only=self._id)):
                    return
                yield rows[0][0]

        return io.BufferedReader(_Joined(parts()))


class _Joined(io.RawIOBase):
    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts, self._rest = parts, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size
