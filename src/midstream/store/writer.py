"""Queues a log's writes in memory, and commits them in batches from a background thread."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from midstream.errors import MidstreamError

LONGEST_DELAY = 0.2
SHORT_DELAY = 0.002
_RETRY_SECONDS = 1.0
_IDLE_SECONDS = 0.1
_BATCH_CHARS = 1_000_000


class Write(NamedTuple):
    statement: str
    values: Sequence[Any]


@dataclass
class _Pending:
    writes: list[Write] = field(default_factory=list)
    chars: int = 0


class WriteQueue:
    """Holds each conversation's uncommitted writes, in order.

    Its lock is never held during I/O, so adding to it cannot wait for the database. It calls
    `commit` from a thread of its own when a write has waited for its delay.
    """

    def __init__(self, commit: Callable[[], None]) -> None:
        self._commit = commit
        self._changed = threading.Condition(threading.Lock())
        self._pending: dict[str, _Pending] = {}
        self._deadline: float | None = None
        self._has_thread = False

    def add(self, conversation: str, writes: Sequence[Write], chars: int, delay: float) -> None:
        with self._changed:
            if not (pending := self._pending.get(conversation)):
                pending = self._pending[conversation] = _Pending()
            pending.writes += writes
            pending.chars += chars
            self._commit_within(SHORT_DELAY if pending.chars > _BATCH_CHARS else delay)

    def chars(self, conversation: str) -> int:
        """How much text a conversation has waiting. It is 0 only when all is committed."""
        pending = self._pending.get(conversation)
        return pending.chars if pending else 0

    @contextmanager
    def batch(self, only: str | None = None) -> Iterator[dict[str, list[Write]]]:
        """The waiting writes, by conversation. They leave the queue unless the block raises.

        The caller must keep two batches of one conversation from overlapping.
        """
        with self._changed:
            taken = [
                (id, pending, pending.writes[:], pending.chars)
                for id in ([only] if only else self._pending)
                if (pending := self._pending.get(id))
            ]
        yield {id: writes for id, _, writes, _ in taken}
        with self._changed:
            for id, pending, writes, chars in taken:
                del pending.writes[: len(writes)]
                pending.chars -= chars
                if not pending.writes and self._pending.get(id) is pending:
                    del self._pending[id]

    def forget(self, conversation: str) -> None:
        with self._changed:
            self._pending.pop(conversation, None)

    def _commit_within(self, delay: float) -> None:
        deadline = time.monotonic() + delay
        if self._deadline is None or deadline < self._deadline:
            self._deadline = deadline
            if self._has_thread:
                self._changed.notify()
            else:
                # It is not a daemon, so a program that exits without closing loses nothing.
                threading.Thread(target=self._run, name="midstream-log", daemon=False).start()
                self._has_thread = True

    def _run(self) -> None:
        while self._wait_for_deadline():
            try:
                self._commit()
            except MidstreamError:  # The writes stay queued, and a caller's commit says why.
                if threading.main_thread().is_alive():
                    with self._changed:
                        self._commit_within(_RETRY_SECONDS)

    def _wait_for_deadline(self) -> bool:
        """Returns False when nothing is due, and the thread should end."""
        with self._changed:
            if self._deadline is None:
                self._changed.wait(_IDLE_SECONDS)
            if self._deadline is None:
                self._has_thread = False
                return False
            while (left := self._deadline - time.monotonic()) > 0:
                self._changed.wait(left)
            self._deadline = None
            return True
