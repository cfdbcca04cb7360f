"""The chat without its screen: the conversation, what waits its turn, and what needs a yes."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from midstream import events as e
from midstream.agent import Agent
from midstream.apps.terminal.mentions import attach
from midstream.apps.terminal.meter import Meter
from midstream.apps.terminal.scrollback import Scrollback
from midstream.errors import MidstreamError
from midstream.reply.pieces import Language
from midstream.runtime.builtins import EDIT_FILE, RUN_CODE
from midstream.runtime.conversation import Conversation
from midstream.store.log import Log

RETRY = "Try again, from where things stand now."
_REPLAY_SECONDS = 0.02


@dataclass(frozen=True)
class Job:
    text: str
    """As it was typed."""
    run: Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Question:
    request: e.ApprovalRequested
    answer: asyncio.Future[bool]


class Session:
    def __init__(self, agent: Agent, base_url: str | None) -> None:
        self.agent, self.base_url = agent, base_url
        self.workspace = agent.workspace or Path.cwd()
        self.scrollback, self.meter = Scrollback(), Meter()
        self.chat: Conversation | None = None
        self.queue: deque[Job] = deque()
        self.questions: list[Question] = []
        self.allowed: set[str] = set()
        """The tools that the person has said to stop asking about."""
        self.stepping = RUN_CODE.name in agent.ask
        self.busy = True
        self.stopped = False
        """Whether the last task ended short of an answer."""
        self.changed: Callable[[], None] = lambda: None
        self.give_back: Callable[[str], None] = lambda text: None
        """Gets the queued text that was not sent, as it was written for another outcome."""
        self._wake = asyncio.Event()
        self._held = AsyncExitStack()
        self._cut = self._by_hand = False

    @property
    def model_name(self) -> str:
        return str(getattr(self.agent.model, "name", type(self.agent.model).__name__))

    @property
    def conversation(self) -> Conversation:
        if self.chat is None:
            raise MidstreamError("The conversation is still starting. Try again in a moment.")
        return self.chat

    async def serve(self, resume: str | bool) -> None:
        """Open the conversation, and do each job in turn until cancelled."""
        try:
            await self.open(resume)
            while True:
                self.busy = bool(self.queue)
                self.changed()
                if self.queue:
                    await self._do(self.queue.popleft())
                else:
                    self._wake.clear()
                    await self._wake.wait()
        finally:
            await self._held.aclose()

    def enqueue(self, job: Job) -> None:
        self.queue.append(job)
        self._wake.set()
        self.changed()

    async def open(self, resume: str | bool) -> None:
        """Move to a new or a past conversation. If it cannot be opened, the present one stays."""
        scrollback, meter = (Scrollback(), Meter()) if self.chat else (self.scrollback, self.meter)
        if resume and self.agent.log:
            id = Log().latest(self.workspace) if resume is True else resume
            await _replay(id, scrollback, meter)
        chat = self.agent.conversation(
            resume=resume, approve=self._approve, on_event=partial(self._show, scrollback, meter)
        )
        held = AsyncExitStack()
        await held.enter_async_context(chat)
        self.chat, self.scrollback, self.meter, self.stopped = chat, scrollback, meter, False
        self.step(self.stepping)
        self._held, before = held, self._held
        await before.aclose()

    async def send(self, message: str) -> None:
        attached = await asyncio.to_thread(attach, self.workspace, message)
        async for event in self.conversation.send(attached.text, attached.images):
            while isinstance(event, e.StepStarted) and attached.warnings:
                self._show(
                    self.scrollback, self.meter, e.Notice(attached.warnings.pop(0), "warning")
                )

    async def execute(self, language: Language, code: str) -> None:
        async for _ in self.conversation.execute(code, language):
            pass

    def cut(self) -> None:
        self._cut = True
        if self.chat:
            self.chat.cut()
        self._unqueue()

    def retry(self) -> None:
        if not self.conversation.history:
            raise MidstreamError("There is nothing to retry yet.")
        if self.busy:
            self.conversation.cut()
        if not (self.queue and self.queue[0].text == RETRY):
            self.queue.appendleft(Job(RETRY, partial(self.send, RETRY)))
            self._wake.set()

    def step(self, on: bool) -> None:
        """Ask before each statement, or stop doing so."""
        self.stepping = on
        if on:
            self.allowed.discard(RUN_CODE.name)
        if self.chat:
            given = [pattern for pattern in self.agent.ask if pattern != RUN_CODE.name]
            self.chat.ask[:] = given + [RUN_CODE.name, EDIT_FILE.name] * on

    def answer(self, question: Question, approved: bool, *, always: bool = False) -> None:
        tool = question.request.tool
        if always:
            self.allowed.add(tool)
            self.step(self.stepping and tool != RUN_CODE.name)
        for each in self.questions:
            if (
                each is question or (always and each.request.tool == tool)
            ) and not each.answer.done():
                each.answer.set_result(approved)

    def warn(self, text: str) -> None:
        self.scrollback.note(text, "yellow", "! ")
        self.changed()

    def printed(self, text: str) -> None:
        self.scrollback.printed(text)
        self.changed()

    async def _do(self, job: Job) -> None:
        self._cut = self.stopped = False
        try:
            await job.run()
        except MidstreamError as error:
            self.warn(str(error))
            self._unqueue()
        except Exception as error:  # a fault in a model's or a tool's code must not end the chat
            if not self.stopped:  # or else its task has reported it
                self.warn(f"{type(error).__name__}: {error}")
            self._unqueue()

    def _unqueue(self) -> None:
        if self.queue:
            self.give_back("\n".join(job.text for job in self.queue))
            self.queue.clear()
        self.changed()

    async def _approve(self, request: e.ApprovalRequested) -> bool:
        own_code = self._by_hand and request.tool == RUN_CODE.name and not request.roles
        if own_code or request.tool in self.allowed:
            return True
        question = Question(request, asyncio.get_running_loop().create_future())
        self.questions.append(question)
        self.changed()
        try:
            return await question.answer
        finally:
            self.questions.remove(question)
            self.changed()

    def _show(self, scrollback: Scrollback, meter: Meter, event: e.Event) -> None:
        scrollback.show(event)
        meter.count(event)
        if isinstance(event, e.TaskStarted) and not event.roles:
            self._by_hand = not event.model
            if self._cut:  # the key came while the task was still being set up
                asyncio.get_running_loop().call_soon(self.conversation.cut)
        elif isinstance(event, e.TaskEnded) and not event.roles:
            self.stopped = event.status != "answered" and not self._by_hand
            if event.status in ("failed", "limit"):
                self._unqueue()
        self.changed()


async def _replay(id: str | None, scrollback: Scrollback, meter: Meter) -> None:
    pause = time.monotonic() + _REPLAY_SECONDS
    for _, event in Log().events(id) if id else ():
        scrollback.show(event)
        meter.count(event)
        if time.monotonic() > pause:
            await asyncio.sleep(0)
            pause = time.monotonic() + _REPLAY_SECONDS
    scrollback.break_off()
    meter.stop()
