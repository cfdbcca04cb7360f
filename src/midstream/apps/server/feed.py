"""One conversation's events, for any number of readers: each event once, and in order."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import islice

from midstream.events import Event
from midstream.store.log import Log

Numbered = tuple[int, Event]

HEARTBEAT_SECONDS = 15.0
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
        self.woken.set()
        self.timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS, self.beat)


class Feed:
    """A reader that keeps up is served from memory. Any other catches up from the log."""

    def __init__(self, log: Log, id: str | None) -> None:
        self.id = id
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

    def page(self, after: int) -> list[Numbered]:
        return list(islice(self._log.events(self.id, after), _PAGE)) if self.id else []

    def task_start(self, sequence: int) -> int | None:
        """The number of the first event of the task that this one belongs to."""
        return self._log.task_start(self.id, sequence) if self.id else None

    async def follow(self, after: int) -> AsyncGenerator[list[Numbered], None]:
        """Batches of the events past `after`, until it is closed. An empty one is a heartbeat."""
        self._readers.add(reader := _Reader())
        try:
            while reader.behind or reader.waiting or not self._closed:
                if reader.behind:
                    await asyncio.sleep(0)  # a long past must not hog the loop
                    batch = self.page(after)
                    reader.behind = len(batch) == _PAGE
                    reader.waiting.clear()
                else:
                    await reader.woken.wait()
                    if reader.behind:
                        continue
                    batch = [each for each in reader.waiting if each[0] > after]
                    reader.waiting.clear()
                reader.woken.clear()
                after = batch[-1][0] if batch else after
                yield batch
        finally:
            self._readers.remove(reader)
            reader.timer.cancel()
