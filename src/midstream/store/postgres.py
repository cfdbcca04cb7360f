"""The log in PostgreSQL, which processes on several machines can share.

A process holds one advisory lock for as long as it lives, and a conversation's row in `writers`
names that lock. Each commit checks the row, so a writer that was replaced can add nothing.
"""

import os
import re
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from itertools import count
from typing import Any, TypeVar

import psycopg

from midstream.errors import ConversationBusy, MidstreamError
from midstream.store.postgres_variables import Connection, PostgresVariables
from midstream.store.writer import Write, WriteQueue

T = TypeVar("T")

FORMAT = 1
RECONNECT_SECONDS = 30
_GRACE_SECONDS = 5
"""After the database restarts, living writers have this long to take their locks again."""
_KEEP_ALIVE_SECONDS = 1
_SCHEMA = f"""
CREATE SCHEMA midstream;
CREATE TABLE format AS SELECT {FORMAT} AS version;
CREATE TABLE conversations (
    id text COLLATE "C" PRIMARY KEY, workspace text NOT NULL, title text NOT NULL DEFAULT '',
    model text NOT NULL DEFAULT '', created float8 NOT NULL, updated float8 NOT NULL,
    status text NOT NULL DEFAULT 'idle', input_tokens float8 NOT NULL DEFAULT 0,
    output_tokens float8 NOT NULL DEFAULT 0, cached_tokens float8 NOT NULL DEFAULT 0, cost float8,
    estimated boolean NOT NULL DEFAULT false, seconds float8 NOT NULL DEFAULT 0, rowid bigserial);
CREATE INDEX ON conversations (updated);
CREATE TABLE events (
    conversation text COLLATE "C", sequence bigint, type text NOT NULL, data text NOT NULL,
    rowid bigserial, PRIMARY KEY (conversation, sequence));
CREATE TABLE writers (
    conversation text PRIMARY KEY, process bigint NOT NULL, since timestamptz DEFAULT now());
CREATE TABLE variables (
    conversation text, sequence bigint, lost text NOT NULL, files text[] NOT NULL,
    data bytea NOT NULL, PRIMARY KEY (conversation, sequence));
CREATE TABLE variable_files (
    conversation text, name text, part integer, data bytea NOT NULL,
    PRIMARY KEY (conversation, name, part));
"""
# Without these, the server would hold a dead machine's lock for two hours.
_SESSION = """SET search_path = midstream; SET tcp_keepalives_idle = 10;
    SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3"""
_IS_ALIVE = f"""(pg_postmaster_start_time()
    BETWEEN greatest(writers.since, now() - interval '{_GRACE_SECONDS} s') AND now() OR EXISTS (
    SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND (classid::bigint << 32 | objid::bigint) = writers.process))"""
_LOCK = f"""INSERT INTO writers VALUES ($1, $2) ON CONFLICT (conversation) DO UPDATE
    SET process = $2, since = now() WHERE writers.process = $2 OR NOT {_IS_ALIVE} RETURNING 1"""
_STILL_OURS = (
    "SELECT conversation FROM writers WHERE conversation = ANY($1) AND process = $2 FOR SHARE"
)


@dataclass
class _Lock:
    close: Callable[[], None]


class PostgresDatabase:
    """Its tables are in the schema `midstream`, which it makes at its first use."""

    mentions = r"""EXISTS (SELECT FROM regexp_matches(
        events.data, '"(task|text|code|answer)":("([^"\\]|\\.)*"|[^,}]*)', 'g') AS found
        WHERE strpos(replace(translate(lower(
            replace(replace(found[2], '\"', '"'), '\\', '\')), 'ς', 'σ'), 'ß', 'ss'), ?) > 0)"""

    def __init__(self, url: str) -> None:
        self._url, self._process = url, secrets.randbits(62)
        self._mutex = threading.RLock()
        self._connection: Connection | None = None
        self._held: set[str] = set()
        self._lost: set[str] = set()
        self._keeper: threading.Thread | None = None
        self.queue = WriteQueue(self.commit)
        self._transact(lambda _: None)

    def commit(self, writes: Sequence[Write] = (), only: str | None = None) -> None:
        """A round trip costs the same for many conversations as for one, so all that waits goes."""

        def write(connection: Connection) -> set[str]:
            ours = self._still_ours(connection, list(batch))
            with connection.pipeline():
                for statement, values in (*(w for id in ours for w in batch[id]), *writes):
                    connection.execute(_numbered(statement), _storable(values))
            return batch.keys() - ours

        with self._mutex:
            if writes or not only or self.queue.chars(only):
                with self.queue.batch() as batch:
                    self._lost |= self._transact(write) if batch or writes else set()
            if only in self._lost and only in self._held:
                raise _taken_over(only)

    def try_commit(self, conversation: str) -> bool:
        return False

    def query(self, statement: str, *values: Any, only: str | None = None) -> list[Any]:
        with self._mutex:
            with suppress(MidstreamError):
                self.commit(only=only)
            return self._transact(
                lambda c: c.execute(_numbered(statement), _storable(values)).fetchall()
            )

    def lock(self, id: str) -> _Lock | None:
        with self._mutex:
            if id in self._held or not self.query(_LOCK, id, self._process, only=id):
                return None
            self._held.add(id)
            self._lost.discard(id)
            if not self._keeper:
                self._keeper = threading.Thread(target=self._keep_alive, daemon=True)
                self._keeper.start()
        return _Lock(partial(self._unlock, id))

    def is_locked(self, id: str) -> bool:
        others = f"SELECT 1 FROM writers WHERE conversation = ? AND process <> ? AND {_IS_ALIVE}"
        return id in self._held or bool(self.query(others, id, self._process, only=id))

    def variables(self, id: str) -> PostgresVariables:
        def as_writer(work: Callable[[Connection], None]) -> None:
            def checked(connection: Connection) -> None:
                if not self._still_ours(connection, [id]):
                    raise _taken_over(id)
                work(connection)

            self._transact(checked)

        return PostgresVariables(self, id, as_writer)

    def erase(self, id: str) -> None:
        tables = "variables", "variable_files"
        self.commit([Write(f"DELETE FROM {each} WHERE conversation = ?", [id]) for each in tables])

    def _still_ours(self, connection: Connection, ids: list[str]) -> set[str]:
        """They stay ours until the transaction ends."""
        rows = connection.execute(_STILL_OURS, [ids, self._process]) if ids else ()
        return {id for (id,) in rows}

    def _transact(self, work: Callable[[Connection], T]) -> T:
        """Run a transaction exactly once, through any loss of the connection."""
        give_up, unsure = time.monotonic() + RECONNECT_SECONDS, None
        with self._mutex:
            while True:
                try:
                    connection = self._connect()
                    if unsure and _has_committed(connection, unsure[0]):
                        return unsure[1]
                    with connection.transaction():
                        result, unsure = work(connection), None
                        [(number,)] = connection.execute(
                            "SELECT pg_current_xact_id_if_assigned()::text"
                        )
                        unsure = (number, result) if number else None
                    return result
                except psycopg.Error as error:
                    is_cut_off = self._connection and self._connection.closed
                    if not is_cut_off or time.monotonic() > give_up:
                        raise _unusable(error) from None
                    time.sleep(0.1)

    def _connect(self) -> Connection:
        if self._connection and not self._connection.closed:
            return self._connection
        connection = psycopg.connect(
            self._url, autocommit=True, connect_timeout=10, cursor_factory=psycopg.RawCursor
        )
        try:
            connection.execute(_SESSION)
            # Shared, as the server may not have noticed yet that our former connection is gone.
            connection.execute("SELECT pg_advisory_lock_shared($1)", [self._process])
            _make_schema(connection)
        except BaseException:
            connection.close()
            raise
        self._connection = connection
        return connection

    def _unlock(self, id: str) -> None:
        with self._mutex, suppress(MidstreamError):  # The row then ends with this process.
            self._held.discard(id)
            ours = "DELETE FROM writers WHERE conversation = ? AND process = ?"
            self.commit([Write(ours, [id, self._process])])

    def _keep_alive(self) -> None:
        """An idle writer must notice a restart too, and take its lock again."""
        while True:
            time.sleep(_KEEP_ALIVE_SECONDS)
            with self._mutex, suppress(MidstreamError):
                if not self._held:
                    self._keeper = None
                    return
                self._transact(lambda _: None)


def _unusable(error: psycopg.Error) -> MidstreamError:
    reason = str(error).strip().partition("\n")[0]
    if isinstance(error, psycopg.ProgrammingError) and not error.sqlstate:
        reason = "Its URL is malformed."  # The driver's own message quotes the password.
    return MidstreamError(f"Cannot use the PostgreSQL store: {reason}")


def _taken_over(id: str) -> ConversationBusy:
    return ConversationBusy(f"Another process has taken conversation {id} over.")


def _make_schema(connection: Connection) -> None:
    with connection.transaction():
        connection.execute("SELECT pg_advisory_xact_lock(0, 0)")
        [(exists,)] = connection.execute(
            "SELECT count(*) FROM pg_tables WHERE (schemaname, tablename) = ('midstream', 'format')"
        )
        if not exists:
            [(made,)] = connection.execute(
                "SELECT count(*) FROM pg_namespace WHERE nspname = 'midstream'"
            )
            connection.execute(_SCHEMA.partition(";")[2] if made else _SCHEMA)
        [(version,)] = connection.execute("SELECT version FROM format")
    if version > FORMAT:
        raise MidstreamError(f"The store is in format {version}. Upgrade Midstream.")


def _has_committed(connection: Connection, transaction: str) -> bool:
    with suppress(psycopg.errors.InvalidParameterValue):  # A crash has forgotten its number.
        while (
            status := next(connection.execute("SELECT pg_xact_status($1::xid8)", [transaction]))[0]
        ) == "in progress":
            time.sleep(0.1)
        return bool(status == "committed")
    return False


@cache
def _numbered(statement: str) -> str:
    numbers = count(1)
    return re.sub(r"\?(\d?)", lambda mark: f"${mark[1] or next(numbers)}", statement)


def _storable(values: Sequence[Any]) -> list[Any]:
    """PostgreSQL's text has no NUL. An event's JSON escapes it, and a title can do without."""
    return [each.replace("\0", "") if isinstance(each, str) else each for each in values]


def connect(url: str) -> PostgresDatabase:
    return _shared(url, os.getpid())


@lru_cache(maxsize=8)
def _shared(url: str, process: int) -> PostgresDatabase:
    return PostgresDatabase(url)
