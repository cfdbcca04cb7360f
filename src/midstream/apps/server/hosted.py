"""A conversation as the server keeps it. Its kernel runs only while it is in use."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midstream import Conversation
from midstream.agent import Agent
from midstream.apps.server.feed import Feed
from midstream.apps.server.refusal import Refusal
from midstream.errors import ConversationBusy, MidstreamError
from midstream.events import ApprovalAnswered, ApprovalRequested, Event, TaskEnded, TaskStarted
from midstream.messages import Image
from midstream.tools.approval import LATER, Answer

APPROVAL_SECONDS = 3_600.0
"""A statement waits this long for an answer. Then its task ends as `waiting`."""
_SHUTTING_DOWN = "The server is shutting down."

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    work: Callable[[Conversation], Awaitable[Any]]
    outcome: asyncio.Future[Any]
    """For a task, it is the number of its first event. An exception is a result here too."""
    is_task: bool


class Hosted:
    """One asyncio task opens it, does its jobs and closes it, whatever becomes of the clients."""

    def __init__(
        self, agent: Agent, folder: Path, feed: Feed, idle_seconds: float, starts: asyncio.Semaphore
    ) -> None:
        self.folder, self.feed = folder, feed
        self.owner: asyncio.Task[None] | None = None
        """Set while it is awake."""
        self.is_open = False
        """Whether this server is its writer."""
        self.streams = 0
        """How many AG-UI clients are reading it from this server."""
        self._agent = agent.replace(workspace=folder)
        self._idle_seconds, self._starts = idle_seconds, starts
        self._chat: Conversation | None = None
        self._jobs: deque[_Job] = deque()
        self._task: _Job | None = None
        self._resting = self._deferred = False
        self._stirred, self._idle = asyncio.Event(), asyncio.Event()
        self._approvals: dict[str, asyncio.Future[Answer]] = {}

    @property
    def busy(self) -> bool:
        return self._task is not None

    @property
    def is_asking(self) -> bool:
        return bool(self._approvals)

    def send(
        self,
        text: str,
        images: Sequence[Image] = (),
        approvals: dict[str, bool | str] | None = None,
    ) -> Awaitable[int]:
        """Start a task. Gives the number of its first event."""

        async def work(chat: Conversation) -> int:
            async for _ in chat.send(text, images, approvals=approvals):
                if self._resting and not self._approvals:
                    self._stop_task(chat)
            return chat.sequence  # An answer that was sent before starts no task.

        self._task = self._enqueue(work, is_task=True)
        self._idle.clear()
        return _outcome_of(self._task)

    def between_tasks(self, work: Callable[[Conversation], Awaitable[Any]]) -> Awaitable[Any]:
        if self.busy:
            raise Refusal(409, "A task is running in this conversation. Wait for it, or cut it.")
        return _outcome_of(self._enqueue(work, is_task=False))

    def wake(self) -> None:
        self.owner = self.owner or asyncio.create_task(self._keep())

    def rest(self) -> None:
        """Stop any task, save the variables and stop the kernel. An open request is kept."""
        self._resting = True
        self._stirred.set()
        if self._task and not self._task.outcome.done():
            self._give_up(Refusal(503, _SHUTTING_DOWN))
        if self._chat:
            self._stop_task(self._chat)

    async def cut(self, note: str = "") -> None:
        if self._task:
            await asyncio.wait([self._task.outcome])
        if self._task and self._chat:
            self._chat.cut(note)
        elif note.strip():
            raise Refusal(409, "No task is running, so there is none to correct. Send a message.")

    async def correct(self, note: str) -> bool:
        """Returns whether a running task has taken the note."""
        if self._task:
            await asyncio.wait([self._task.outcome])
        if self._task and self._chat and self._chat._can_be_corrected:
            self._chat.cut(note)
            return True
        return False

    async def end_task(self) -> None:
        while self._task:
            await self.cut()
            await self._idle.wait()

    def answer(self, id: str, answer: Answer) -> bool:
        """Returns whether that request was waiting in a running task."""
        waiting = self._approvals.get(id)
        if waiting is None or waiting.done():
            return False
        waiting.set_result(answer)
        return True

    def _stop_task(self, chat: Conversation) -> None:
        if [id for id in self._approvals if self.answer(id, LATER)]:
            self._deferred = True
        elif not self._deferred:
            chat.abort(_SHUTTING_DOWN)

    def _enqueue(self, work: Callable[[Conversation], Awaitable[Any]], *, is_task: bool) -> _Job:
        self._jobs.append(job := _Job(work, asyncio.get_running_loop().create_future(), is_task))
        self._resting = False
        self._stirred.set()
        self.wake()
        return job

    async def _keep(self) -> None:
        try:
            await self._stay_open()
            while self._jobs:  # It came as the kernel was stopping.
                await self._stay_open()
        except ConversationBusy as error:
            self._give_up(error)
        except MidstreamError as error:
            _logger.error("Conversation %s: %s", self.folder.name, error)
            self._give_up(Refusal(503, str(error)))
        except Exception:
            _logger.exception("Conversation %s failed.", self.folder.name)
            self._give_up(Refusal(500, "The conversation failed. The server's output says why."))
        finally:
            self.owner = self._chat = None
            self._resting = False

    async def _stay_open(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        id, is_new = await self.feed.locate()
        self._chat = chat = self._agent.conversation(
            resume=not is_new and id,
            id=id if is_new else None,
            approve=self._approve,
            on_event=self._observe,
        )
        async with AsyncExitStack() as stack:
            async with self._starts:
                await stack.enter_async_context(chat)
            self.is_open = True
            stack.callback(setattr, self, "is_open", False)
            self.feed.refresh()
            while await self._has_a_job():
                await self._do(self._jobs.popleft(), chat)
                if chat.result and isinstance(chat._cause, ConversationBusy):
                    return  # Another server has taken it over.

    async def _do(self, job: _Job, chat: Conversation) -> None:
        self._deferred = False
        try:
            outcome = await job.work(chat)
        except MidstreamError as error:
            outcome = error if isinstance(error, Refusal) else Refusal(409, str(error))
        except BaseException:
            self._jobs.appendleft(job)  # So that it is told too.
            raise
        if not job.outcome.done():
            job.outcome.set_result(outcome)
        if self._task is job:
            self._task_is_over()

    async def _has_a_job(self) -> bool:
        self._stirred.clear()
        if not (self._resting or self._jobs):
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stirred.wait(), self._idle_seconds)
        return bool(self._jobs)

    def _give_up(self, error: MidstreamError) -> None:
        for job in filter(None, (self._task, *self._jobs)):
            if not job.outcome.done():
                job.outcome.set_result(error)
        self._jobs.clear()
        self._task_is_over()

    def _task_is_over(self) -> None:
        self._task = None
        self._idle.set()

    def _observe(self, event: Event) -> None:
        assert self._chat
        if sequence := self._chat.sequence:
            self.feed.id = self._chat.id
        self.feed.publish(sequence, event)
        match event:
            case ApprovalRequested(id):  # A quick client may answer before the approver is asked.
                self._approvals[id] = asyncio.get_running_loop().create_future()
            case ApprovalAnswered(id):
                self._approvals.pop(id, None)
            case TaskStarted(roles=()) if self._task and not self._task.outcome.done():
                self._task.outcome.set_result(sequence)
            case TaskEnded(roles=()) if self._task and self._task.outcome.done():
                self._task_is_over()

    async def _approve(self, request: ApprovalRequested) -> Answer:
        loop = asyncio.get_running_loop()
        waiting = self._approvals.setdefault(request.id, loop.create_future())
        abandoned = loop.call_later(APPROVAL_SECONDS, self.answer, request.id, LATER)
        try:
            return await waiting
        finally:
            abandoned.cancel()
            self._approvals.pop(request.id, None)


async def _outcome_of(job: _Job) -> Any:
    if isinstance(outcome := await asyncio.shield(job.outcome), Exception):
        raise outcome
    return outcome
