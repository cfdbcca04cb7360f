"""The chat without its screen: the conversation, what waits its turn, and what needs a yes."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from midstream import Conversation
from midstream import events as e
from midstream.apps.approvals import Choice
from midstream.apps.commands import Chat, opening_notes
from midstream.apps.setup import Setup
from midstream.apps.terminal.mentions import attach
from midstream.apps.terminal.meter import Meter
from midstream.apps.terminal.scrollback import Scrollback
from midstream.errors import MidstreamError
from midstream.models.protocol import Model
from midstream.reply.pieces import Language
from midstream.runtime.builtins import EDIT_FILE, RUN_CODE
from midstream.store.log import Log
from midstream.tools.approval import Allow

RETRY = "Try again, from where things stand now."
_REPLAY_SECONDS = 0.02


@dataclass(frozen=True)
class Job:
    """A line that waits its turn."""

    text: str
    run: Callable[[], Awaitable[None]]
    is_message: bool = False


@dataclass(frozen=True)
class Question:
    request: e.ApprovalRequested
    answer: asyncio.Future[bool | Allow]


class Session:
    """Does the person's lines in turn, on one conversation at a time. The app draws its state."""

    def __init__(self, setup: Setup) -> None:
        self.agent = setup.agent
        """That of the open conversation, with its model and the folder's instructions."""
        self.workspace = self.agent.workspace or Path.cwd()
        self.scrollback, self.meter = Scrollback(), Meter()
        self.chat: Conversation | None = None
        self.queue: deque[Job] = deque()
        self.questions: list[Question] = []
        self.stepping = RUN_CODE.name in self.agent.ask
        self.busy = True
        self.stopped = False
        """Whether the last task ended short of an answer."""
        self.changed: Callable[[], None] = lambda: None
        self.give_back: Callable[[str], None] = lambda text: None
        """Puts text in the prompt, such as queued lines that were written for another outcome."""
        self.copy: Callable[[str], None] = lambda text: None
        self.leave: Callable[[], None] = lambda: None
        self._setup = setup
        self._open: Chat | None = None
        self._wake = asyncio.Event()
        self._held = AsyncExitStack()
        self._cut = self._is_users_code = self._acted = False

    @property
    def current(self) -> Chat:
        if self._open is None:
            raise MidstreamError("The conversation is still starting. Try again in a moment.")
        return self._open

    @property
    def conversation(self) -> Conversation:
        return self.current.conversation

    async def serve(self) -> None:
        """Open the conversation, and do each job in turn until cancelled."""
        try:
            await self.open(self._setup.resume)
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
        setup = await asyncio.to_thread(self._setup.for_conversation, resume)
        if resume and setup.agent.log:
            log = Log(setup.agent.store)
            await _replay(
                log, log.latest(self.workspace) if resume is True else resume, scrollback, meter
            )
        for note in setup.notes:
            scrollback.note(note, "dim", "· ")
        chat = setup.agent.conversation(
            resume=resume, approve=self._approve, on_event=partial(self._show, scrollback, meter)
        )
        held = AsyncExitStack()
        await held.enter_async_context(chat)
        for note in opening_notes(chat, "/allow earlier gives that again."):
            scrollback.note(note, "dim", "· ")
        self.agent, self.chat, self._open = setup.agent, chat, Chat(setup.agent, chat, self.send)
        self.scrollback, self.meter, self.stopped = scrollback, meter, False
        self._setup = replace(self._setup, notes=[])
        self.step(self.stepping)
        self._held, before = held, self._held
        await before.aclose()

    async def switch_model(self, model: Model) -> None:
        """For this conversation, and the new ones after it."""
        await self.conversation.switch_model(model)
        self.agent = self.agent.replace(model=model)
        self._setup = replace(self._setup, agent=self._setup.agent.replace(model=model))

    def say(self, message: str) -> None:
        self.enqueue(Job(message, partial(self.send, message.strip()), is_message=True))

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
        """Ask before each statement and edit, or stop doing so."""
        self.stepping, stepped = on, [RUN_CODE.name, EDIT_FILE.name]
        if self.chat:
            given = [pattern for pattern in self.agent.ask if pattern != RUN_CODE.name]
            self.chat.ask[:] = given + stepped * on
            self.current.approvals.tools -= set(stepped * on)

    def answer(self, question: Question, choice: Choice) -> None:
        answer = self.current.approvals.answer(question.request, choice)
        if RUN_CODE.name in self.current.approvals.tools:
            self.step(False)
        for each in self.questions:
            covered = each is question or self.current.is_allowed(each.request.tool)
            if covered and not each.answer.done():
                each.answer.set_result(answer)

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

    async def _approve(self, request: e.ApprovalRequested) -> bool | Allow:
        own_code = self._is_users_code and request.tool == RUN_CODE.name and not request.roles
        if own_code or self.current.is_allowed(request.tool):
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
            self._is_users_code = not event.model
            if self._cut:  # the key came while the task was still being set up
                asyncio.get_running_loop().call_soon(self.conversation.cut)
        elif isinstance(event, e.TaskEnded) and not event.roles:
            self.stopped = event.status != "answered" and not self._is_users_code
            if event.status in ("failed", "limit"):
                self._unqueue()
        elif isinstance(event, e.StepStarted | e.BlockStarted | e.CallStarted | e.FileEdited):
            self._acted = bool(event.roles) or not isinstance(event, e.StepStarted)
        elif isinstance(event, e.StepEnded) and not (event.roles or self._is_users_code):
            goes_on = event.ending in ("finished", "output", "error", "refused")
            if self._acted and goes_on:
                self._steer()
        self.changed()

    def _steer(self) -> None:
        """Hand over the queued messages, as another step is due. Till now they could be edited."""
        while self.queue and self.queue[0].is_message:
            attached = attach(self.workspace, self.queue[0].text.strip())
            if attached.images:  # Only a task can carry them.
                return
            self.queue.popleft()
            self.conversation.steer(attached.text)
            for warning in attached.warnings:
                self.warn(warning)


async def _replay(log: Log, id: str | None, scrollback: Scrollback, meter: Meter) -> None:
    pause = time.monotonic() + _REPLAY_SECONDS
    for _, event in log.events(id) if id else ():
        scrollback.show(event)
        meter.count(event)
        if time.monotonic() > pause:
            await asyncio.sleep(0)
            pause = time.monotonic() + _REPLAY_SECONDS
    scrollback.break_off()
    meter.stop()
