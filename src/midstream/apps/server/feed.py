"""One conversation's events, for any number of readers: each event once, and in order."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from itertools import islice

from midstream.events import Event
from midstream.store.log import Log

Numbered = tuple[int, Event]

HEARTBEAT_SECONDS = 5.0
_MOST_WAITING = 256
_PAGE = 200


class _Reader:
    def __init__(self) -> None:
        self.waiting: list[Numbered] = []
        self.behind = True
        """Whether the log holds events that are not among those waiting."""
        self.woken = asyncio.Event()
        self.beat()

    def beat(self) -> None:
        self.is_due = True
        self.woken.set()
        self.timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self.beat)


class Feed:
    """A reader that keeps up is served from memory. Any other catches up from the log."""

    def __init__(self, log: Log, find: Callable[[], tuple[str, bool]]) -> None:
        self._find = find
        self.id: str | None = None
        """In the log. `None` until the conversation has begun."""
        self._log = log
        self._last = 0
        self._readers: set[_Reader] = set()
        self._closed = False

    def publish(self, sequence: int, event: Event) -> None:
        if sequence <= self._last:
            return  # the log could not take it
        skipped, self._last = sequence > self._last + 1, sequence
        for reader in self._readers:
            if skipped or len(reader.waiting) >= _MOST_WAITING:
                reader.behind = True
                reader.waiting.clear()
            if not reader.behind:
                reader.waiting.append((sequence, event))
            reader.woken.set()

    def refresh(self) -> None:
        """The log may have gained events that were not published."""
        for reader in self._readers:
            reader.behind = True
            reader.woken.set()

    def close(self) -> None:
        self._closed = True
        self.refresh()

    @property
    def has_readers(self) -> bool:
        return bool(self._readers)

    async def locate(self) -> tuple[str, bool]:
        """Its id in the log, and whether it is yet to be made. Another server may change either."""
        return await asyncio.to_thread(self._locate)

    def has_a_writer(self) -> bool:
        return self._log.database.is_locked(self._locate()[0])

    def status(self) -> str:
        id, is_new = self._locate()
        return "idle" if is_new else self._log.summary(id).status

    def is_waiting(self) -> bool:
        return self.status() in ("waiting", "interrupted")

    def forget(self) -> None:
        self.id, self._last = None, 0

    async def page(self, after: int) -> list[Numbered]:
        def read() -> list[Numbered]:
            id, is_new = self._locate()
            return [] if is_new else list(islice(self._log.events(id, after), _PAGE))

        return await asyncio.to_thread(read)

    async def task_start(self, sequence: int) -> int | None:
        """The number of the first event of the task that this one belongs to."""
        id, is_new = await self.locate()
        return None if is_new else await asyncio.to_thread(self._log.task_start, id, sequence)

    def _locate(self) -> tuple[str, bool]:
        if self.id and self._log.exists(self.id):
            return self.id, False
        id, is_new = self._find()
        self.id = None if is_new else id
        return id, is_new

    async def follow(self, after: int) -> AsyncGenerator[list[Numbered], None]:
        """Batches of the events past `after`, until it is closed. An empty one is a heartbeat."""
        self._readers.add(reader := _Reader())
        try:
            while reader.behind or reader.waiting or not self._closed:
                if reader.behind:
                    # What is published during the read waits, and is not sent twice.
                    reader.behind = False
                    reader.waiting.clear()
                    batch = await self.page(after)
                    reader.behind |= len(batch) == _PAGE
                    if not (batch or reader.is_due):
                        continue
                else:
                    await reader.woken.wait()
                    reader.woken.clear()
                    if reader.behind:
                        continue
                    batch = [each for each in reader.waiting if each[0] > after]
                    reader.waiting.clear()
                    if not (batch or reader.is_due):
                        continue
                reader.is_due = False
                after = batch[-1][0] if batch else after
                yield batch
        finally:
            self._readers.remove(reader)
            reader.timer.cancel()
