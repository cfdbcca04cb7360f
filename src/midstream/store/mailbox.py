"""Commands, kept in the store, so that a repeat does nothing and any server can pass one on."""

import json
import time
from collections.abc import Collection
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from midstream.errors import MidstreamError
from midstream.ids import new_id
from midstream.store.database import Database
from midstream.store.writer import Write

State = Literal["new", "taken", "done", "refused"]

KEPT_DAYS = 7
_TABLE = """CREATE TABLE IF NOT EXISTS commands (
    address TEXT, id TEXT, state TEXT NOT NULL, body TEXT NOT NULL,
    created DOUBLE PRECISION NOT NULL, taker TEXT, mark BIGINT, PRIMARY KEY (address, id))"""
_INDEX = "CREATE INDEX IF NOT EXISTS new_commands ON commands (created) WHERE state = 'new'"
_POST = """INSERT INTO commands VALUES (?, ?, 'new', ?, ?, NULL, 0) ON CONFLICT (address, id)
    DO UPDATE SET state = 'new', body = excluded.body, created = excluded.created
    WHERE commands.state = 'refused'"""
_NEW = "SELECT address, id, body FROM commands WHERE state = 'new' AND created > ? ORDER BY created"
_ONE = "WHERE address = ? AND id = ?"
_NOBODY = "/"  # No conversation's id, so nothing waits to be committed first.


class Letter(NamedTuple):
    address: str
    id: str
    body: str


class Mailbox:
    """A command's body gives way to its outcome, once it has one."""

    def __init__(self, database: Database) -> None:
        self._database, self._name = database, f"server@{new_id()}"
        self._alive = database.lock(self._name)  # Others can tell by it when this process has died.
        with suppress(MidstreamError):  # Two servers may both find that it is missing.
            database.commit([Write(_TABLE, ()), Write(_INDEX, ())], only=_NOBODY)
        self._write("DELETE FROM commands WHERE created < ?", time.time() - KEPT_DAYS * 86_400)

    def post(self, letter: Letter) -> None:
        """It changes nothing if the id is known, unless that command was refused."""
        self._write(_POST, *letter, time.time())

    def look(self, letter: Letter) -> tuple[State, Any]:
        """Its state, and its outcome if it has one."""
        found = self._query(f"SELECT state, body FROM commands {_ONE}", *letter[:2])
        if not found:
            return "refused", {"status": 404, "error": "The conversation was deleted."}
        state, body = found[0]
        return state, json.loads(body) if state in ("done", "refused") else None

    def take(self, letter: Letter, conversation: str) -> bool:
        """Whether this caller is the one to carry it out."""
        last = "SELECT coalesce(max(sequence), 0) FROM events WHERE conversation = ?"
        claim = f"UPDATE commands SET state = 'taken', taker = ?, mark = ({last}) {_ONE}"
        values = self._name, conversation, *letter[:2]
        return bool(
            self._database.query(
                f"{claim} AND state = 'new' RETURNING 1", *values, only=conversation
            )
        )

    def take_over(self, letter: Letter) -> int | None:
        """Takes a command from a server that died. Gives the last event from before it began."""
        taken = f"{_ONE} AND state = 'taken'"
        for (taker,) in self._query(f"SELECT taker FROM commands {taken}", *letter[:2]):
            if not self._database.is_locked(taker):
                claim = f"UPDATE commands SET taker = ? {taken} AND taker = ? RETURNING mark"
                for (mark,) in self._query(claim, self._name, *letter[:2], taker):
                    return int(mark)
        return None

    def close(self) -> None:
        if self._alive:
            self._alive.close()
            with suppress(MidstreamError):
                self._database.erase(self._name)

    def put_back(self, letter: Letter) -> None:
        self._write(f"UPDATE commands SET state = 'new' {_ONE}", *letter[:2])

    def settle(self, letter: Letter, state: State, outcome: Any) -> None:
        update = f"UPDATE commands SET state = ?, body = ? {_ONE}"
        self._write(update, state, json.dumps(outcome), *letter[:2])

    def waiting(self, addresses: Collection[str], seconds: float) -> list[Letter]:
        """The new ones for those addresses, unless their senders have given up."""
        rows = self._query(_NEW, time.time() - seconds)
        return [Letter(*row) for row in rows if row[0] in addresses]

    def forget(self, address: str) -> None:
        self._write("DELETE FROM commands WHERE address = ?", address)

    def _write(self, statement: str, *values: Any) -> None:
        self._database.commit([Write(statement, values)], only=_NOBODY)

    def _query(self, statement: str, *values: Any) -> list[Any]:
        return self._database.query(statement, *values, only=_NOBODY)
