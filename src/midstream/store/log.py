"""The event log: every conversation, in SQLite or PostgreSQL. See docs/log.md."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from midstream.errors import ConversationBusy, MidstreamError, missing_extra
from midstream.events import Event, Status
from midstream.messages import Usage
from midstream.store import ids, sqlite
from midstream.store.database import Database, Lock
from midstream.store.journal import Journal
from midstream.store.scrub import Scrubber
from midstream.store.variables import SavedVariables
from midstream.store.writer import Write
from midstream.util.home import home

__all__ = ["Journal", "Log", "SavedVariables", "Summary"]

_PAGE = 200
# A killed writer may have shown events that it never committed. Their numbers are not used again.
_SKIPPED_AFTER_A_KILL = 100_000
_HAS_EVENTS = "EXISTS (SELECT 1 FROM events WHERE conversation = conversations.id)"
_MENTIONS = """EXISTS (SELECT 1 FROM events WHERE conversation = conversations.id
    AND events.type IN ('task_started', 'message_added', 'task_ended') AND {})"""
_OWN_TASK = """type = 'task_started' AND data LIKE '{"type":"task_started","roles":[]%'"""
COLUMNS = """id, workspace, title, model, created, updated, status,
    input_tokens, output_tokens, cached_tokens, cost, estimated, seconds"""


@dataclass(frozen=True, slots=True)
class Summary:
    id: str
    workspace: str
    title: str
    """The start of its first task."""
    model: str
    created: float
    updated: float
    status: Status | Literal["idle", "running", "interrupted", "waiting"]
    """How its last task ended. `interrupted`: its process died. `idle`: it has had no task."""
    usage: Usage
    seconds: float
    """The time spent on its tasks."""


class Log:
    """Cheap to make, and safe to share between threads. Any `id` may be a unique prefix."""

    def __init__(self, store: str | Path | None = None) -> None:
        self.database: Database
        if isinstance(place := location(store), Path):
            self.database = sqlite.connect(place)
            return
        try:
            from midstream.store import postgres
        except ImportError:
            raise missing_extra("A PostgreSQL store", "postgres") from None
        self.database = postgres.connect(place)

    def create(self, workspace: Path, id: str | None = None) -> Journal:
        """Starts a conversation, and returns its writer. The caller may choose its `id`."""
        id, now = ids.new_id() if id is None else ids.checked(id), time.time()
        taken = ConversationBusy(
            f"There is already a conversation {id!r}. Resume it, or delete it."
        )
        if self.exists(id):
            raise taken
        lock = self._lock(id)
        insert = "INSERT INTO conversations (id, workspace, created, updated) VALUES (?, ?, ?, ?)"
        try:
            if self.exists(id):
                raise taken
            self.database.commit([Write(insert, (id, _name(workspace), now, now))], only=id)
        except MidstreamError:
            lock.close()
            raise
        return Journal(self.database, id, lock, last=0)

    def exists(self, id: str) -> bool:
        """Whether a conversation has exactly this id."""
        statement = "SELECT 1 FROM conversations WHERE id = ?"
        return ids.is_valid(id) and bool(self.database.query(statement, id, only="/"))

    def open(self, id: str) -> Journal:
        """The conversation's only writer, until it is closed or this process dies."""
        id = self.resolve(id)
        lock = self._lock(id)
        self.resolve(id)  # It may have been deleted while we waited.
        [(last, killed)] = self.database.query(
            "SELECT (SELECT max(sequence) FROM events WHERE conversation = id), "
            "status = 'running' FROM conversations WHERE id = ?",
            id,
        )
        return Journal(self.database, id, lock, (last or 0) + killed * _SKIPPED_AFTER_A_KILL)

    def resolve(self, id: str) -> str:
        """The whole id that starts with `id`.

        An id that a caller chose matches only in full: "ticket-4" must never open "ticket-42".
        """
        if self.exists(id):
            return id
        prefix = id.strip().lower().encode(errors="replace").decode()
        found: list[tuple[str]] = self.database.query(
            "SELECT id FROM conversations WHERE id >= ? AND id < ? AND length(id) = 16 LIMIT 100",
            prefix,
            prefix + "g",
            only=prefix,  # No id ever waits.
        )
        found = [row for row in found if ids.is_generated(row[0])]
        if not (found and prefix):
            raise MidstreamError(f"There is no conversation {id!r}. `midstream log` lists them.")
        if len(found) > 1:
            raise MidstreamError(f"Several conversations start with {id!r}. Give more of the id.")
        return found[0][0]

    def latest(self, workspace: Path) -> str | None:
        found = self.database.query(
            f"SELECT id FROM conversations WHERE workspace = ? AND {_HAS_EVENTS} "
            "ORDER BY updated DESC, rowid DESC LIMIT 1",
            _name(workspace),
        )
        return found[0][0] if found else None

    def conversations(
        self, search: str | None = None, limit: int | None = None, under: Path | None = None
    ) -> list[Summary]:
        """The latest first. `search` looks in messages, in any letter case.

        `under` keeps those whose workspace is that folder, or lies in it.
        """
        needle = [search.casefold().encode(errors="replace").decode()] if search else []
        start = os.path.join(_name(under), "") if under else ""
        wanted = _MENTIONS.format(self.database.mentions) if search else _HAS_EVENTS
        rows = self.database.query(
            f"SELECT {COLUMNS} FROM conversations WHERE substr(workspace || ?, 1, ?) = ? "
            f"AND {wanted} ORDER BY updated DESC, rowid DESC LIMIT ?",
            os.sep,
            len(start),
            start,
            *needle,
            2**31 if limit is None else min(limit, 2**31),
        )
        return [self._summary(*row) for row in rows]

    def tasks(self, workspace: Path, conversations: int) -> list[str]:
        """What people asked of a model in the workspace's latest conversations, oldest first."""
        rows = self.database.query(
            "SELECT data FROM events WHERE type = 'task_started' AND conversation IN ("
            f"SELECT id FROM conversations WHERE workspace = ? AND {_HAS_EVENTS} "
            "ORDER BY updated DESC LIMIT ?) ORDER BY rowid",
            _name(workspace),
            conversations,
        )
        started = (json.loads(data) for (data,) in rows)
        return [each["task"] for each in started if each["model"] and not each["roles"]]

    def summary(self, id: str) -> Summary:
        id = self.resolve(id)
        [row] = self.database.query(
            f"SELECT {COLUMNS} FROM conversations WHERE id = ?", id, only=id
        )
        return self._summary(*row)

    def rename(self, id: str, title: str) -> None:
        title = Scrubber().text(" ".join(title.split()))
        update = Write("UPDATE conversations SET title = ? WHERE id = ?", [title, self.resolve(id)])
        self.database.commit([update])

    def events(self, id: str, after: int = 0) -> Iterator[tuple[int, Event]]:
        """Each event with its sequence number, read a page at a time."""
        return self._events(self.resolve(id), min(after, 2**62))

    def task_start(self, id: str, sequence: int) -> int | None:
        """The number of the event that began the task in hand at `sequence`."""
        id = self.resolve(id)
        found = self.database.query(
            "SELECT sequence FROM events WHERE conversation = ? AND sequence <= ? "
            f"AND {_OWN_TASK} ORDER BY sequence DESC LIMIT 1",
            id,
            sequence,
            only=id,
        )
        return found[0][0] if found else None

    def delete(self, id: str) -> None:
        id = self.resolve(id)
        with closing(self._lock(id)):
            self.database.commit(
                [
                    Write("DELETE FROM events WHERE conversation = ?", [id]),
                    Write("DELETE FROM conversations WHERE id = ?", [id]),
                ]
            )
            self.database.erase(id)

    def _events(self, id: str, after: int) -> Iterator[tuple[int, Event]]:
        while page := self.database.query(
            "SELECT sequence, data FROM events WHERE conversation = ? AND sequence > ? "
            f"ORDER BY sequence LIMIT {_PAGE}",
            id,
            after,
            only=id,
        ):
            for sequence, data in page:
                try:
                    event = Event.from_dict(json.loads(data))
                except (KeyError, ValueError) as error:
                    raise MidstreamError(
                        f"Cannot read event {sequence} of conversation {id}. "
                        "If a newer Midstream wrote it, upgrade."
                    ) from error
                yield sequence, event
            after = page[-1][0]

    def _summary(self, *row: Any) -> Summary:
        id, workspace, title, model, created, updated, status = row[:7]
        read, wrote, cached, cost, guess, seconds = row[7:]
        if status == "running" and not self.database.is_locked(id):
            status = "interrupted"
        usage = Usage(int(read), int(wrote), int(cached), cost, bool(guess))
        return Summary(id, workspace, title, model, created, updated, status, usage, seconds)

    def _lock(self, id: str) -> Lock:
        if lock := self.database.lock(id):
            return lock
        raise ConversationBusy(f"Conversation {id} is open elsewhere. Close it there first.")


def location(store: str | Path | None) -> str | Path:
    """A PostgreSQL URL or a folder: `store`, or else `MIDSTREAM_STORE`, or else the data folder."""
    store = str(store or os.environ.get("MIDSTREAM_STORE", "")).strip()
    if "://" not in store:
        return Path(store).expanduser().absolute() if store else home()
    scheme, _, rest = store.partition("://")
    if scheme.lower().partition("+")[0] not in ("postgres", "postgresql"):
        raise MidstreamError(
            f"A store is a folder or a postgresql:// URL, not a {scheme[:20]}:// one."
        )
    return f"postgresql://{rest}"


def _name(workspace: Path) -> str:
    return os.path.realpath(workspace).encode(errors="backslashreplace").decode()
