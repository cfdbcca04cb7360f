"""A conversation: tasks in turn, on one kernel and one history."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from midstream.errors import MidstreamError
from midstream.events import Event, Notice, TaskMarked
from midstream.kernel.sandbox import Sandbox
from midstream.kernel.tasks import start_soon
from midstream.messages import Image, Message
from midstream.models.protocol import Model
from midstream.reply.pieces import Language
from midstream.runtime.agent_run import Actor, Commons
from midstream.runtime.by_hand import ByHand
from midstream.runtime.calls import describe
from midstream.runtime.checkpoints import Keeper
from midstream.runtime.context import new_id
from midstream.runtime.kernels import Place
from midstream.runtime.loop import Loop
from midstream.runtime.resources import (
    connect_servers,
    hold_worlds,
    lease_models,
    open_journal,
)
from midstream.runtime.result import Result
from midstream.runtime.resume import Past, restore
from midstream.runtime.settings import needs_own_kernel, walk_agents, with_skills_readable
from midstream.runtime.tracing import tracer
from midstream.search.skills import Skills
from midstream.store.log import Journal, Log
from midstream.tools.approval import Approve
from midstream.tools.tool import Tool
from midstream.tools.toolbox import read_toolbox

if TYPE_CHECKING:
    from midstream.agent import Agent

Work = Loop | ByHand


class Conversation:
    """Made by `Agent.conversation()`, and used with `async with`."""

    def __init__(
        self,
        agent: "Agent",
        model: Model,
        resume: str | bool,
        approve: Approve | None,
        on_event: Callable[[Event], object] | None,
        seed: int | None,
        waits_for_kernel: bool = True,
    ) -> None:
        self.id = ""
        """What to resume it by, once it is open."""
        self.result: Result | None = None
        """How the last task came out."""
        self.ask = list(agent.ask)
        """Patterns of the tools that need approval. Change it in place, at any time."""
        self._agent, self._model, self._resume, self._approve = agent, model, resume, approve
        self._listeners = [on_event] if on_event else []
        self._seed, self._waits_for_kernel = seed, waits_for_kernel
        sandbox = with_skills_readable(agent.sandbox or Sandbox(), agent)
        self._place = Place(agent.workspace or Path.cwd(), sandbox, agent.limits, agent.kernel)
        self._events: asyncio.Queue[Event | Exception | None] = asyncio.Queue()
        self._resources = AsyncExitStack()
        self._journal: Journal | None = None
        self._opened: Actor | None = None
        self._work: Work | None = None
        self._running: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        if self.id:
            raise MidstreamError("A conversation opens once. Go on with conversation(resume=id).")
        async with AsyncExitStack() as stack:
            await self._open(stack)
            self._resources = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._resources:
            self.cut()
            self._opened = None
            if self._place.never_started:  # The task waits for the start, which may take minutes.
                await self._place.close()
            await self._idle()

    def send(self, message: str, images: Sequence[Image] = ()) -> AsyncGenerator[Event, None]:
        """Give a task, and iterate over its events up to its `TaskEnded`.

        It waits for any task before it. Closing the iterator early cuts the task. An empty task
        stands for the environment's own goal.
        """
        if not isinstance(message, str) or not (message.strip() or self._agent.env is not None):
            raise MidstreamError("The task is empty. Say what to do, as text.")
        return self._perform(lambda: self._actor.begin(message, images, self._place.news()))

    def execute(
        self, code: str, language: Language = "python", *, remember: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Run a person's own code in the kernel, as a task.

        The model is told of it, unless `remember` is false, which leaves the history as it was.
        """
        return self._perform(lambda: ByHand(self._actor, code, language, remember))

    def cut(self, note: str = "") -> None:
        """Stop the reply and its running code. With a note, the task goes on from that note."""
        if note.strip() and isinstance(self._work, Loop):
            self._work.correct(note)
            return
        if self._work:
            self._work.stop("cut", "It was cut by the user.")
        if note.strip():
            self._actor.history.tell(note)

    async def mark(self, good: bool) -> None:
        """Record whether the last task was done well, for `midstream learn workflows`."""
        await self._idle()
        self._actor.emit(TaskMarked(good))

    @property
    def history(self) -> tuple[Message, ...]:
        """What the model will be sent next."""
        return tuple(self._actor.history.messages)

    @property
    def sequence(self) -> int:
        """The log's number for the latest event, which is the one that `on_event` is given."""
        return self._journal.last if self._journal else 0

    async def variables(self) -> dict[str, str]:
        """The kernel's variables, each with its shape. It waits for a running task."""
        await self._idle()
        return await self._place.kernel.variables() if self._place.kernel else {}

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The agent's tools, with its roles, toolbox and searches, and those of its MCP servers."""
        return tuple(self._actor.tools)

    @property
    def backend(self) -> str | None:
        """What confines the code, such as `bubblewrap`. `None` if no code runs."""
        return self._place.kernel.backend if self._place.kernel else None

    async def switch_model(self, model: Model) -> None:
        """Go on with another model, on the same kernel and history. It waits for a running task."""
        await self._idle()
        self._opened = actor = self._actor.with_model(model)
        await actor.get_ready()
        await self._resources.enter_async_context(lease_models(self._agent, model))

    @property
    def _actor(self) -> Actor:
        if self._opened is None:
            raise MidstreamError("The conversation is not open. Use it inside `async with`.")
        return self._opened

    async def _open(self, stack: AsyncExitStack) -> None:
        agent, place = self._agent, self._place
        toolboxes = {
            each: read_toolbox(each.toolbox, each.workspace or place.workspace)
            for each in walk_agents(agent)
            if each.toolbox
        }
        if journal := open_journal(place.workspace, agent.log, self._resume):
            stack.callback(self._close_journal, journal)
        self._journal, self.id = journal, journal.id if journal else new_id()
        past = Past().read(Log().events(journal.id)) if journal and self._resume else Past()
        if trace := tracer(self.id, agent.name):
            self._listeners.append(trace)
        self._keeper = Keeper(place, journal, self._emit)
        await stack.enter_async_context(lease_models(agent, self._model))
        stack.push_async_callback(place.close)
        if any(each.code for each in walk_agents(agent)):
            await (place.start if self._waits_for_kernel else place.begin)(self._emit)
        commons = Commons(
            self._emit,
            self._approve,
            self.ask,
            self._keeper.before_effects,
            await connect_servers(agent, stack, self._warn),
            toolboxes,
            hold_worlds(agent, stack, self._seed),
            {
                each: Skills(each.skills, self._warn, each.workspace or place.workspace)
                for each in walk_agents(agent)
                if each.skills
            },
        )
        if world := commons.worlds.get(agent):
            await world.get_ready()
        for each in walk_agents(agent):
            if each is agent or not needs_own_kernel(each):
                await commons.read_docs(each, place)
        self._opened = Actor(agent, self._model, place, commons, past.messages)
        await self._opened.get_ready()
        if journal and self._resume:
            await restore(past, journal, None if place.notebook else place.kernel, self._opened)

    async def _perform(self, begin: Callable[[], Work]) -> AsyncGenerator[Event, None]:
        if self._place.notebook:
            await self._idle()
            await self._place.look_around()
        if world := self._actor.world:
            await self._idle()
            await world.get_ready()
        await self._idle()
        events, actor = self._events, self._actor
        self._work = work = begin()
        self._running = start_soon(self._drive(actor, work))
        try:
            while (event := await events.get()) is not None:
                if isinstance(event, Exception):
                    raise event
                yield event
        finally:
            if self._work is work:
                self.cut()

    async def _drive(self, actor: Actor, work: Work) -> None:
        self._keeper.task_started()
        fault = None
        try:
            result = await self._beside_the_kernels_start(work)
        except Exception as error:
            result, fault = Result(None, "failed", work.budget.usage, describe(error)), error
        self._work = None
        await self._keeper.task_ended()
        self.result = replace(result, conversation=self.id)
        actor.end(result)
        self._events.put_nowait(fault)
        self._events = asyncio.Queue()
        await self._keeper.save_variables()

    async def _beside_the_kernels_start(self, work: Work) -> Result:
        """A kernel that fails to start fails the task, however far the model has come."""

        def stop_if_failed(start: asyncio.Task[None]) -> None:
            if not start.cancelled() and (error := start.exception()):
                work.stop("failed", str(error))

        if not (starting := self._place.starting):
            return await work.run()
        starting.add_done_callback(stop_if_failed)
        result = await work.run()
        await asyncio.wait([starting])
        if not starting.cancelled():
            starting.result()
        return result

    async def _idle(self) -> None:
        while self._running and not self._running.done():
            await asyncio.wait([self._running])

    def _emit(self, event: Event) -> None:
        self._events.put_nowait(event)
        try:
            if self._journal:
                self._journal.append(event)
        except MidstreamError as error:  # what cannot be recorded must not happen
            self._fail(str(error))
        for listener in list(self._listeners):
            try:
                listener(event)
            except Exception as error:
                self._listeners.remove(listener)
                self._fail(f"The event callback failed: {describe(error)}")
        self._keeper.notice(event)

    def _close_journal(self, journal: Journal) -> None:
        self._journal = None
        try:
            journal.close()
        except MidstreamError as error:
            self._warn(str(error))

    def _warn(self, text: str) -> None:
        self._emit(Notice(text, "warning"))

    def _fail(self, reason: str) -> None:
        if self._work:
            self._work.stop("failed", reason)
        else:
            self._events.put_nowait(Notice(reason, "warning"))
