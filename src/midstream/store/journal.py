"""The writing end of one conversation's log."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from midstream import events
from midstream.errors import MidstreamError
from midstream.events import Event
from midstream.store.database import Database, Lock
from midstream.store.scrub import Scrubber
from midstream.store.variables import Opener, SavedVariables
from midstream.store.writer import LONGEST_DELAY, SHORT_DELAY, Write

_Streamed = events.TextWritten | events.ReasoningWritten | events.CodeWritten | events.OutputWritten
_COMMITTED_AT_ONCE = (
    events.TaskStarted,
    events.TaskEnded,
    events.HistoryCompacted,
    events.CallEnded,
    events.FileEdited,
)
_COMMITTED_SOON = (
    *_COMMITTED_AT_ONCE,
    events.StatementEnded,
    events.MessageAdded,
    events.StepEnded,
)
_MOST_WAITING_CHARS = 64_000_000
_TITLE_CHARS = 100
_STORE = """INSERT INTO events (conversation, sequence, type, data) VALUES (?, ?, ?, ?)
    ON CONFLICT (conversation, sequence) DO UPDATE SET data = excluded.data"""
_START = """UPDATE conversations SET status = 'running', model = ?,
    title = CASE title WHEN '' THEN ? ELSE title END, updated = ? WHERE id = ?"""
# Half of a number plus its size is that number, or 0 if a clock has gone back.
_END = """UPDATE conversations SET status = ?1,
    seconds = seconds + (?2 - updated + abs(?2 - updated)) / 2, updated = ?2 WHERE id = ?3"""
_SPEND = """UPDATE conversations SET input_tokens = input_tokens + ?1,
    output_tokens = output_tokens + ?2, cached_tokens = cached_tokens + ?3,
    cost = coalesce(cost + ?4, cost, ?4), estimated = estimated OR ?5,
    seconds = seconds + (?6 - updated + abs(?6 - updated)) / 2, updated = ?6 WHERE id = ?7"""
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Journal:
    """Made by `Log`. Append from one thread at a time."""

    def __init__(self, database: Database, id: str, lock: Lock, last: int) -> None:
        self.id = id
        self._database = database
        self._lock: Lock | None = lock
        self._last = self._task_start = last
        self._variables = database.variables(id)
        self._scrubber = Scrubber()
        # The latest events of each stream of text, as a secret may be split over several.
        self._recent: dict[tuple[str, str | None], list[tuple[int, dict[str, Any]]]]
        self._recent = defaultdict(list)

    @property
    def last(self) -> int:
        """The sequence number of the latest event."""
        return self._last

    def record(self, event: Event) -> int:
        """Numbers and queues an event, and returns its number. It never waits for the database.

        Streamed text is refused while too much is waiting to be written.
        """
        self._require_open()
        sequence = self._last + 1
        if isinstance(event, _Streamed):
            self._stream(event, sequence)
            return sequence
        if isinstance(event, events.TaskStarted) and not event.roles:
            self._task_start = sequence
        if isinstance(event, events.TaskStarted) and not event.roles and self._last:
            self._scrubber = Scrubber()
            self._recent.clear()
        data = self._scrubber.value(event.to_dict())
        stored = self._store(sequence, data)
        delay = SHORT_DELAY if isinstance(event, _COMMITTED_SOON) else LONGEST_DELAY
        writes = [stored, *self._summarise(event, data)]
        self._database.queue.add(self.id, writes, len(stored.values[-1]), delay)
        self._last = sequence
        return sequence

    async def commit(self) -> None:
        """Returns once all that was recorded is committed. It never blocks the event loop.

        If it raises or is cancelled, the events stay queued for a later commit.
        """
        if self._database.queue.chars(self.id) and not self._database.try_commit(self.id):
            await asyncio.to_thread(self.flush)

    def append(self, event: Event) -> int:
        """Records an event, and blocks to commit it if it announces or reports an effect."""
        sequence = self.record(event)
        if isinstance(event, (events.StatementStarted, *_COMMITTED_AT_ONCE)) or (
            isinstance(event, events.CallStarted) and not event.read_only
        ):
            self.flush()
        return sequence

    def flush(self) -> None:
        """The blocking form of `commit`."""
        self._database.commit(only=self.id)

    def close(self) -> None:
        """Commits what waits, and lets another writer in."""
        if lock := self._lock:
            try:
                self.flush()
            except MidstreamError:
                # The next writer will number its events from what is committed.
                self._database.queue.forget(self.id)
                raise
            finally:
                self._lock = None
                lock.close()

    def save_variables(
        self,
        data: bytes,
        lost: dict[str, str],
        files: Mapping[str, Opener] = {},
        most_bytes: int = 2**31,
    ) -> None:
        """Replaces the saved variables. It may run on another thread than `record`."""
        self._require_open()
        saved = SavedVariables(data, self._scrubber.value(lost), self._last, files)
        self.flush()
        self._variables.save(saved, self._task_start, most_bytes)

    def variables(self, before: int | None = None) -> SavedVariables | None:
        """The latest that were saved, or the latest from before that event."""
        return self._variables.read(before)

    def _stream(self, event: _Streamed, sequence: int) -> None:
        """There is one of these for each token, so it does no more than it must."""
        if self._database.queue.chars(self.id) > _MOST_WAITING_CHARS:
            raise MidstreamError("The log cannot be written, and too much is waiting for it.")
        data = {"type": event.type, **vars(event), "text": self._scrubber.text(event.text)}
        writes = [*self._redact_earlier(event, sequence, data), self._store(sequence, data)]
        self._database.queue.add(self.id, writes, len(writes[-1].values[-1]), LONGEST_DELAY)
        self._last = sequence

    def _require_open(self) -> None:
        if not self._lock:
            raise MidstreamError(f"The log of conversation {self.id} is closed.")

    def _store(self, sequence: int, data: dict[str, Any]) -> Write:
        return Write(_STORE, (self.id, sequence, data["type"], _encode(data)))

    def _redact_earlier(self, event: Event, sequence: int, data: dict[str, Any]) -> list[Write]:
        """Where this event completes a secret, rewrites it and the events that began it."""
        if not (self._scrubber.longest and data["text"]):
            return []
        recent = self._recent[event.type, event.parent]
        texts = [*(earlier["text"] for _, earlier in recent), data["text"]]
        *redacted, data["text"] = self._scrubber.across(texts)
        writes = []
        for (number, earlier), text in zip(recent, redacted, strict=True):
            if text != earlier["text"]:
                earlier["text"] = text
                writes.append(self._store(number, earlier))
        recent.append((sequence, data))
        kept = sum(map(len, redacted)) + len(data["text"])
        while (kept := kept - len(recent[0][1]["text"])) >= self._scrubber.longest:
            del recent[0]
        return writes

    def _summarise(self, event: Event, data: dict[str, Any]) -> list[Write]:
        values: tuple[Any, ...]
        match event:
            case events.TaskStarted(roles=()):
                title = " ".join(data["task"][: 10 * _TITLE_CHARS].split())[:_TITLE_CHARS]
                statement, values = _START, (data["model"], title)
            case events.TaskEnded(roles=()):
                statement, values = _END, (event.status,)
            case events.StepEnded(usage=used) | events.HistoryCompacted(usage=used):
                # As floats, so that a wild count from a server cannot overflow SQLite's integers.
                tokens = used.input_tokens, used.output_tokens, used.cached_tokens
                statement, values = _SPEND, (*map(float, tokens), used.cost, used.estimated)
            case _:
                return []
        return [Write(statement, (*values, event.time, self.id))]
