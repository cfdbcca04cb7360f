"""The log's stored format. Its version is the number of migrations applied."""

import sqlite3
from collections.abc import Sequence

from midstream.errors import MidstreamError

# Add to the end, and never change one that has shipped. Each is a sequence of statements.
MIGRATIONS: Sequence[Sequence[str]] = (
    (
        """CREATE TABLE conversations (
            id TEXT PRIMARY KEY,
            workspace TEXT NOT NULL,
            title TEXT NOT NULL DEFAULT '',
            model TEXT NOT NULL DEFAULT '',
            created REAL NOT NULL,
            updated REAL NOT NULL,
            status TEXT NOT NULL DEFAULT 'idle',
            input_tokens INTEGER NOT NULL DEFAULT 0,
            output_tokens INTEGER NOT NULL DEFAULT 0,
            cached_tokens INTEGER NOT NULL DEFAULT 0,
            cost REAL,
            estimated INTEGER NOT NULL DEFAULT 0,
            seconds REAL NOT NULL DEFAULT 0
        )""",
        """CREATE TABLE events (
            conversation TEXT NOT NULL,
            sequence INTEGER NOT NULL,
            type TEXT NOT NULL,
            data TEXT NOT NULL,
            PRIMARY KEY (conversation, sequence)
        )""",
    ),
)


def is_current(connection: sqlite3.Connection) -> bool:
    return _version(connection) == len(MIGRATIONS)


def migrate(connection: sqlite3.Connection) -> None:
    """Brings the format up to date, or changes nothing."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        for migration in MIGRATIONS[_version(connection) :]:
            for statement in migration:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _version(connection: sqlite3.Connection) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise MidstreamError(
            f"The log is in format {version}, and this Midstream reads up to {len(MIGRATIONS)}. "
            "Upgrade Midstream, or point MIDSTREAM_HOME elsewhere."
        )
    return version
