"""Carries a conversation's events to the log, to `on_event` and to the reader of `send()`."""

import asyncio
import contextvars
import inspect
from collections import deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from midstream.errors import MidstreamError
from midstream.events import Event, TaskStarted
from midstream.store.log import Journal
from midstream.text import describe

OnEvent = Callable[[Event], object]


class EventReader:
    """One task's events, for the caller of `send()`. A slow reader does not hold the task up."""

    def __init__(self) -> None:
        self._unread: deque[Event | None] = deque()
        self._arrived = asyncio.Event()
        self._awake = asyncio.Event()

    def put(self, event: Event | None) -> None:
        """`None` marks the end."""
        self._unread.append(event)
        self._arrived.set()

    async def had_a_turn(self) -> None:
        """If the reader was waiting for events, return once it has been given them."""
        if self._unread:
            await self._awake.wait()

    async def __aiter__(self) -> AsyncIterator[Event]:
        self._awake.set()
        while True:
            if not self._unread:
                self._arrived.clear()
                self._awake.clear()
                try:
                    await self._arrived.wait()
                finally:
                    self._awake.set()
            if (event := self._unread.popleft()) is None:
                return
            yield event


@dataclass(slots=True)
class _Delivery:
    event: Event | None
    sequence: int
    reader: EventReader | None
    context: contextvars.Context
    held: bool = False
    """Whether the event is still being stored. Nobody sees it, or a later one, until then."""


class EventBus:
    """`emit` only numbers and queues, so it never blocks and never runs a user's code.

    `on_event` runs in the task that awaits `dispatch`. If it raises, or the log cannot be written,
    `on_failure` gets the reason and the exception.
    """

    def __init__(
        self, on_event: OnEvent | None, on_failure: Callable[[str, Exception], None]
    ) -> None:
        self.journal: Journal | None = None
        self.reader: EventReader | None = EventReader()
        """Gets what is emitted from now on."""
        self.observers: list[Callable[[Event], None]] = []
        """The runtime's own listeners, which must be quick and must not raise."""
        self.sequence = 0
        """The log's number for the latest event that was delivered."""
        self._on_event, self._on_failure = on_event, on_failure
        self._muted = False
        """Whether `on_event` has raised. It is called again from the next task on."""
        self._queue: deque[_Delivery] = deque()
        self._wake, self._empty = asyncio.Event(), asyncio.Event()
        self._empty.set()

    def emit(self, event: Event) -> None:
        self._queue_up(event)
        self._advance()

    async def commit(self, event: Event) -> None:
        """Emit an event, and return once it is stored. If it cannot be, the task has failed."""
        delivery = self._queue_up(event)
        delivery.held = True
        try:
            if self.journal:
                await self.journal.commit()
        except MidstreamError as error:
            self._on_failure(str(error), error)
        finally:
            delivery.held = False
            self._advance()

    async def catch_up(self) -> None:
        """Return once the listeners have had their chance to cut at the events so far."""
        await self.drain()
        if self.reader:
            await self.reader.had_a_turn()

    async def drain(self) -> None:
        """Return once `on_event` has been given every event so far."""
        await self._empty.wait()

    def end_reader(self) -> None:
        """End the current reader's iteration. Later events are kept for the next task's."""
        if self.reader:
            self._queue_up(None)
            self.reader = EventReader()
            self._advance()

    async def dispatch(self) -> None:
        """Give each event to `on_event`, in order. This runs until it is cancelled."""
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._on_event and self._queue and not self._queue[0].held:
                error = await self._call_back(self._on_event, self._queue[0])
                self._pass_to_reader()
                if error:
                    self._muted = True
                    self._on_failure(f"The event callback failed: {describe(error)}", error)
            self._advance()

    def _queue_up(self, event: Event | None) -> _Delivery:
        delivery = _Delivery(event, 0, self.reader, contextvars.copy_context())
        self._queue.append(delivery)
        self._empty.clear()
        if event is None:
            return delivery
        for observe in self.observers:
            observe(event)
        try:
            delivery.sequence = self.journal.record(event) if self.journal else 0
        except MidstreamError as error:  # What cannot be recorded must not happen.
            self._on_failure(str(error), error)
        return delivery

    def _advance(self) -> None:
        while self._queue and not self._queue[0].held:
            if self._on_event:
                self._wake.set()
                return
            self._pass_to_reader()

    def _pass_to_reader(self) -> None:
        delivery = self._queue.popleft()
        self.sequence = delivery.sequence or self.sequence
        if delivery.reader:
            delivery.reader.put(delivery.event)
        if not self._queue:
            self._empty.set()

    async def _call_back(self, on_event: OnEvent, delivery: _Delivery) -> Exception | None:
        if isinstance(delivery.event, TaskStarted) and not delivery.event.roles:
            self._muted = False
        if delivery.event is None or self._muted:
            return None
        self.sequence = delivery.sequence or self.sequence
        try:
            if inspect.isawaitable(returned := delivery.context.run(on_event, delivery.event)):
                await returned
        except Exception as error:
            return error
        return None
