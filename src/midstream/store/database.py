"""What the log needs of a database. Its SQL is what SQLite and PostgreSQL share."""

from collections.abc import Sequence
from typing import Any, Protocol

from midstream.store.variables import VariableStore
from midstream.store.writer import Write, WriteQueue


class Lock(Protocol):
    def close(self) -> None: ...


class Database(Protocol):
    """Each conversation's writes wait in `queue`, for its own commit or for everyone's."""

    queue: WriteQueue
    mentions: str
    """SQL: whether a message in the row of `events` holds the one value, which is in lower case."""

    def commit(self, writes: Sequence[Write] = (), only: str | None = None) -> None:
        """Commits what waits and then `writes`. `only` names the conversation in a hurry."""

    def try_commit(self, conversation: str) -> bool:
        """Commits a conversation's writes if that is quick, and returns whether it did."""

    def query(self, statement: str, *values: Any, only: str | None = None) -> list[Any]:
        """It sees all that waits, or what waits for the conversation that `only` names."""

    def lock(self, id: str) -> Lock | None:
        """Become the conversation's one writer, until the lock is closed or this process dies."""

    def is_locked(self, id: str) -> bool: ...

    def variables(self, id: str) -> VariableStore: ...

    def erase(self, id: str) -> None:
        """Remove what is left of a conversation whose rows are deleted."""
