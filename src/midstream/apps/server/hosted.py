"""A conversation as the server keeps it. Its kernel runs only while it is in use."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from midstream.agent import Agent
from midstream.apps.server.feed import Feed
from midstream.apps.server.refusal import Refusal
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, TaskEnded, TaskStarted
from midstream.messages import Image
from midstream.runtime.conversation import Conversation

APPROVAL_SECONDS = 3_600.0
_SHUTTING_DOWN = "The server is shutting down."

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Order:
    text: str
    images: Sequence[Image]
    began: asyncio.Future[int | Refusal]


class Hosted:
    """One asyncio task opens it, runs its tasks and closes it, whatever becomes of the clients."""

    def __init__(
        self,
        agent: Agent,
        folder: Path,
        feed: Feed,
        idle_seconds: float,
        starts: asyncio.Semaphore,
    ) -> None:
        self.folder, self.feed = folder, feed
        self.keeper: asyncio.Task[None] | None = None
        """Set while it is awake."""
        self.latest_run: tuple[object, int] | None = None
        """What asked for the latest AG-UI run, and the number of that run's first event."""
        self._agent = agent.replace(workspace=folder)
        self._idle_seconds, self._starts = idle_seconds, starts
        self._chat: Conversation | None = None
        self._order: _Order | None = None
        self._resting = False
        self._stirred = asyncio.Event()
        self._approvals: dict[str, asyncio.Future[bool | str]] = {}

    @property
    def busy(self) -> bool:
        return self._order is not None

    def send(self, text: str, images: Sequence[Image]) -> asyncio.Future[int | Refusal]:
        """Start a task. Gives the number of its first event, or why it could not start."""
        self._order = _Order(text, images, asyncio.get_running_loop().create_future())
        self._resting = False
        self._stirred.set()
        self.wake()
        return self._order.began

    def wake(self) -> None:
        self.keeper = self.keeper or asyncio.create_task(self._keep())

    def rest(self) -> None:
        """Cut any task, save the variables and stop the kernel."""
        self._resting = True
        self._stirred.set()
        if self._order and not self._order.began.done():
            self._give_up(Refusal(503, _SHUTTING_DOWN))
        elif self._chat:
            self._chat.abort(_SHUTTING_DOWN)

    async def cut(self, note: str) -> None:
        if self._order:
            await asyncio.wait([self._order.began])
        if self._order and self._chat:
            self._chat.cut(note)
        elif note.strip():
            raise Refusal(409, "No task is running, so there is none to correct. Send a message.")

    def answer(self, id: str, approved: bool, note: str) -> bool:
        """Returns whether that request was waiting."""
        waiting = self._approvals.get(id)
        if waiting is None or waiting.done():
            return False
        waiting.set_result(approved or note or False)
        return True

    async def _keep(self) -> None:
        try:
            await self._stay_open()
            while self._order:  # it came as the kernel was stopping
                await self._stay_open()
        except MidstreamError as error:
            _logger.error("Conversation %s: %s", self.folder.name, error)
            self._give_up(Refusal(503, str(error)))
        except Exception:
            _logger.exception("Conversation %s failed.", self.folder.name)
            self._give_up(Refusal(500, "The conversation failed. The server's output says why."))
        finally:
            self.keeper = self._chat = None
            self._resting = False

    async def _stay_open(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        self._chat = chat = self._agent.conversation(
            resume=self.feed.id or False, approve=self._approve, on_event=self._observe
        )
        async with AsyncExitStack() as stack:
            async with self._starts:
                await stack.enter_async_context(chat)
            self.feed.refresh()
            while order := self._order or await self._next_order():
                async for _ in chat.send(order.text, order.images):
                    if self._resting:
                        chat.abort(_SHUTTING_DOWN)

    async def _next_order(self) -> _Order | None:
        self._stirred.clear()
        if not self._resting:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), self._idle_seconds)
        return self._order

    def _give_up(self, refusal: Refusal) -> None:
        order, self._order = self._order, None
        if order and not order.began.done():
            order.began.set_result(refusal)

    def _observe(self, event: Event) -> None:
        assert self._chat
        sequence = self._chat.sequence
        if sequence:
            self.feed.id = self._chat.id
        self.feed.publish(sequence, event)
        match event:
            case TaskStarted(roles=()) if self._order and not self._order.began.done():
                self._order.began.set_result(sequence)
            case TaskEnded(roles=()) if self._order and self._order.began.done():
                self._order = None

    async def _approve(self, request: ApprovalRequested) -> bool | str:
        assert self._chat
        loop = asyncio.get_running_loop()
        self._approvals[request.id] = loop.create_future()
        abandoned = loop.call_later(
            APPROVAL_SECONDS, self._chat.abort, "Nobody answered a request for approval."
        )
        try:
            return await self._approvals[request.id]
        finally:
            abandoned.cancel()
            del self._approvals[request.id]
