"""A conversation: tasks in turn, on one kernel and one history."""

import asyncio
import os
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from keyword import iskeyword
from pathlib import Path
from typing import Any, Generic, Self

from midstream.cancellation import run_to_end, task_group
from midstream.errors import MidstreamError
from midstream.events import Event, ImageShown, Notice, Rewound, TaskEnded, TaskMarked, TaskStarted
from midstream.kernel.tasks import start_soon
from midstream.kernel.worker.tables import preview
from midstream.live import is_table
from midstream.messages import Image, Message
from midstream.models.protocol import Model
from midstream.reply.pieces import Language
from midstream.runtime.agent_run import AgentRun
from midstream.runtime.approvals import Approvals, PendingApprovals, continue_task
from midstream.runtime.bus import EventBus, OnEvent
from midstream.runtime.feedback import table_event
from midstream.runtime.model_use import lease_models
from midstream.runtime.opening import OpenOptions, open_run
from midstream.runtime.permissions import Permissions
from midstream.runtime.resources import temporary_workspace
from midstream.runtime.result import Output, Result, TaskStop
from midstream.runtime.rewinding import copy_workspace, rewind
from midstream.runtime.settings import AgentSettings
from midstream.runtime.task import Task
from midstream.store.log import Log
from midstream.tools.tool import Tool

Work = Callable[[Task], Awaitable[None]]

_ANSWER_ROWS = 1_000
_in_default_workspace: set[Task] = set()
_SHARED_WORKSPACE = (
    "Tasks are running side by side in the current folder, so each can read the others' files. "
    "Give the agent workspace=TEMPORARY, or a folder for each user."
)


class Conversation(Generic[Output]):
    """Tasks in turn, on one kernel and one history. `Agent.conversation()` makes one.

    Use it with `async with`. One asyncio task of its own opens everything, holds the task group
    that all of its work runs in, and closes everything, however the caller is cancelled.
    """

    def __init__(
        self, agent: AgentSettings, options: OpenOptions, on_event: OnEvent | None
    ) -> None:
        self.result: Result[Output] | None = None
        """How the last task came out."""
        self.ask = list(agent.ask)
        """Patterns of the tools that need approval. Change it in place, at any time."""
        self._agent, self._options, self._id = agent, options, ""
        self._bus = EventBus(on_event, self._fail)
        self._bus.observers.append(self._collect_images)
        self._pending = PendingApprovals()
        self._images: list[Image] = []
        self._turn, self._closing = asyncio.Lock(), asyncio.Event()
        self._owner: asyncio.Task[None] | None = None
        self._opened: AgentRun | None = None
        self._task: Task | None = None
        self._takes_notes, self._last_failure = False, ""
        self._cause: BaseException | None = None

    async def __aenter__(self) -> Self:
        if self._owner:
            raise MidstreamError("A conversation opens once. Go on with conversation(resume=id).")
        ready = asyncio.get_running_loop().create_future()
        self._owner = owner = start_soon(self._own(ready))
        try:
            await asyncio.wait([ready, owner], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            owner.cancel()
            await run_to_end(owner)
            raise
        if not ready.done():
            owner.result()
        return self

    async def __aexit__(self, *_: object) -> None:
        assert self._owner
        self.cut()
        self._closing.set()
        await run_to_end(self._owner)

    def send(
        self,
        message: str = "",
        images: Sequence[Image] = (),
        *,
        approvals: Approvals | None = None,
        variables: Mapping[str, Any] | None = None,
    ) -> AsyncGenerator[Event, None]:
        """Give a task, and iterate over its events up to its `TaskEnded`.

        It waits for any task before it. Closing the iterator early cuts the task. An empty task
        stands for the environment's own goal. `approvals` answers the calls in `result.pending`,
        and the task that waited for them goes on. `variables` are set in the kernel first.
        """
        if not isinstance(message, str) or not (message.strip() or approvals or self._agent.env):
            raise MidstreamError("The task is empty. Say what to do, as text.")
        task = Task(message, images, self._agent.limits)
        task.variables = dict(variables or {})
        for name in task.variables:
            if not (isinstance(name, str) and name.isidentifier()) or iskeyword(name):
                raise MidstreamError(f"{name!r} cannot name a variable.")
        return self._perform(task, partial(self._ask_model, approvals), approvals, takes_notes=True)

    def execute(
        self, code: str, language: Language = "python", *, remember: bool = True
    ) -> AsyncGenerator[Event, None]:
        """Run a person's own code in the kernel, as a task.

        The model is told of it, unless `remember` is false, which leaves the history as it was.
        """

        async def work(task: Task) -> None:
            await self._run.run_code(task, language, remember=remember)

        return self._perform(Task(code, (), self._agent.limits), work)

    def cut(self, note: str = "") -> None:
        """Stop the reply and its running code. With a note, the task goes on from that note."""
        if note.strip() and (task := self._listening_task()):
            task.correct(note)
            return
        if self._task:
            self._task.stop("cut", "It was cut by the user.")
        self.steer(note)

    def steer(self, note: str) -> None:
        """Give the model a note with its next request, and cut nothing."""
        if not note.strip():
            return
        if task := self._listening_task():
            task.notes.append(note)
        elif self._task:
            self._run.shared.news.append(note)
        else:
            self._run.history.tell(note)

    @property
    def _can_be_corrected(self) -> bool:
        return self._listening_task() is not None

    def abort(self, reason: str) -> None:
        """End the running task as failed, for a reason of the program's, such as a shutdown."""
        if self._task:
            self._task.token.cancel(TaskStop("failed", reason))

    async def mark(self, good: bool) -> None:
        """Record whether the last task was done well, for learning to go by."""
        async with self._between_tasks():
            await self._bus.commit(TaskMarked(good))

    async def compact(self) -> None:
        """Replace the history with a summary now. It waits for a running task."""
        async with self._between_tasks() as run:
            if len(run.history.messages) > 1:
                await run.compact(Task(self._pending.task, (), self._agent.limits))

    async def variables(self) -> dict[str, str]:
        """The kernel's variables, each with its shape. It waits for a running task."""
        async with self._between_tasks() as run:
            return await run.handle.kernel.variables() if run.handle.kernel else {}

    async def get(self, name: str) -> Any:
        """A copy of a kernel variable, as data. It waits for a running task."""
        async with self._between_tasks() as run:
            if not run.handle.kernel:
                raise MidstreamError("This agent runs no code, so it has no variables.")
            return await run.handle.kernel.get(name)

    async def _preview(self, name: str, rows: int) -> Any:
        """The first rows of a variable, if it is a table."""
        async with self._between_tasks() as run:
            return await run.handle.kernel.get(name, rows) if run.handle.kernel else None

    async def rewind(self, tasks: int = 1) -> Rewound:
        """Take history, variables and files back to before the last task, or the last few.

        Tool calls are not undone. The event that it returns names them, and the model is told.
        """
        async with self._between_tasks() as run:
            if not self._bus.journal or self._agent.temporary:
                raise MidstreamError(
                    "A rewind needs the log, and a workspace that is not TEMPORARY."
                )
            await run.shared.checkpointer.save_variables()
            self._pending.withdraw(run)
            event = await rewind(run, Log(self._agent.store), self._bus.journal, tasks)
            run.shared.checkpointer.variables_changed()
            await run.shared.checkpointer.save_variables()
            await self._bus.drain()
            return event

    @asynccontextmanager
    async def fork(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        id: str | None = None,
        on_event: OnEvent | None = None,
    ) -> AsyncIterator["Conversation[Output]"]:
        """An independent copy of the history, variables and files, for `async with`.

        Its files go in `workspace`, which must be empty, or else in a folder that goes with it.
        """
        async with AsyncExitStack() as stack:
            async with self._between_tasks() as run:
                if run.handle.notebook:
                    raise MidstreamError(
                        "A notebook's kernel is its owner's, so it cannot be forked."
                    )
                folder = Path(workspace).resolve() if workspace else temporary_workspace(stack)
                await run_to_end(asyncio.to_thread(copy_workspace, run.handle.workspace, folder))
                agent = copy(self._agent)
                agent.workspace, agent.temporary, agent.ask = folder, False, tuple(self.ask)
                sandbox = run.handle.spec.sandbox
                agent.sandbox = replace(sandbox, python=run.permissions.python or sandbox.python)
                saved = await run.handle.kernel.save() if run.handle.kernel else None
                options = replace(
                    self._options,
                    model=run.model,
                    resume=False,
                    id=id,
                    history=self.history,
                    variables=saved,
                )
                other = await stack.enter_async_context(
                    Conversation[Output](agent, options, on_event)
                )
            yield other

    async def switch_model(self, model: Model) -> None:
        """Go on with another model, on the same kernel and history. It waits for a running task."""
        async with self._between_tasks() as run:
            await self._stack.enter_async_context(lease_models(self._agent, model))
            run.model = model
            await run.prepare()

    @property
    def id(self) -> str:
        """What to resume it by, once it is open."""
        return self._bus.journal.id if self._bus.journal else self._id

    @property
    def history(self) -> tuple[Message, ...]:
        """What the model will be sent next."""
        return tuple(self._run.history.messages)

    @property
    def sequence(self) -> int:
        """The log's number for the latest event, which is the one that `on_event` is given."""
        return self._bus.sequence

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The agent's tools, with its roles, toolbox and searches, and those of its MCP servers."""
        return tuple(self._run.catalog.tools)

    @property
    def permissions(self) -> Permissions:
        """What the sandbox may reach. Its `allow`, `revoke` and `set_read_only` change that."""
        return self._run.permissions

    @property
    def backend(self) -> str | None:
        """What confines the code, such as `bubblewrap`. `None` if no code runs."""
        kernel = self._opened.handle.kernel if self._opened else None
        return kernel.backend if kernel else None

    @property
    def _run(self) -> AgentRun:
        if self._opened is None or (self._closing.is_set() and not self._task):
            raise MidstreamError("The conversation is not open. Use it inside `async with`.")
        return self._opened

    async def _own(self, ready: asyncio.Future[None]) -> None:
        async with task_group() as self._group:
            self._dispatcher = self._group.create_task(self._bus.dispatch())
            try:
                async with AsyncExitStack() as self._stack:
                    parts = self.ask, self._bus, self._pending, self._group, self._stack
                    self._opened = run = await open_run(self._agent, self._options, *parts)
                    self._id = run.shared.id
                    await self._bus.drain()
                    ready.set_result(None)
                    await self._closing.wait()
                    if run.handle.never_started:  # A task waits for a start that may take minutes.
                        await run.handle.close()
                    async with self._turn:  # The last task has ended once this is free.
                        await run.shared.checkpointer.save_variables()
            finally:
                if not self._dispatcher.cancelling():
                    await self._bus.drain()
                self._dispatcher.cancel()

    async def _take_turn(self) -> AgentRun:
        self._run  # noqa: B018  It raises unless the conversation is open.
        if self._task and asyncio.current_task() is self._dispatcher:
            raise MidstreamError("on_event cannot wait for the task that waits for on_event.")
        await self._turn.acquire()
        try:
            return self._run
        except MidstreamError:
            self._turn.release()
            raise

    @asynccontextmanager
    async def _between_tasks(self) -> AsyncIterator[AgentRun]:
        run = await self._take_turn()
        try:
            yield run
        finally:
            self._turn.release()

    async def _perform(
        self,
        task: Task,
        work: Work,
        approvals: Approvals | None = None,
        *,
        takes_notes: bool = False,
    ) -> AsyncGenerator[Event, None]:
        if approvals:
            async with self._between_tasks() as run:
                earlier = self._pending.earlier_ending(approvals)
            if earlier:
                self._set_result(run, earlier, run.answer_from_log(earlier.answer))
                yield earlier
                return
        run = await self._take_turn()
        self._task, self._takes_notes, reader = task, takes_notes, self._bus.reader
        running = self._group.create_task(self._run_task(run, task, work))
        try:
            if reader:
                async for event in reader:
                    yield event
            else:
                await asyncio.wait([running])
        finally:
            if self._task is task:
                self.cut()
        if task.fault:
            raise task.fault

    async def _ask_model(self, approvals: Approvals | None, task: Task) -> None:
        run = self._run
        if approvals:
            await continue_task(run, task, self._pending, approvals)
            return
        self._pending.withdraw(run)
        await run.run_task(task, await run.handle.news())

    async def _run_task(self, run: AgentRun, task: Task, work: Work) -> None:
        """Every task ends here, in one `finally`, which gives up the turn that it was handed."""
        reader = self._bus.reader
        try:
            with self._watching_workspace(task):
                await run.handle.beside_start(work(task), task.fail)
        except Exception as error:
            task.fail(error)
            task.fault = error
        finally:
            try:
                if task.started:
                    await self._end_task(run, task)
            finally:
                self._task = None
                if self._bus.reader is reader:
                    self._bus.end_reader()
                self._turn.release()

    async def _end_task(self, run: AgentRun, task: Task) -> None:
        checkpointer, was_cut = run.shared.checkpointer, task.ending.status == "cut"
        stopped = task.ending.status not in ("answered", "waiting")
        if trouble := await checkpointer.flush_files(stopped=stopped):
            run.shared.warn(trouble)
            run.history.tell(trouble)
        checkpointer.warn_of_hazards()
        files = await checkpointer.finish_snapshot()
        if not was_cut:  # Somebody who pressed Esc is waiting, so it is done afterwards.
            await checkpointer.save_variables()
        self._show_answer(task.ending.answer)
        await self._bus.drain()
        ended = task.ended_event()
        self._task, self._cause = None, task.ending.cause
        self._pending.observe(ended)
        self._set_result(run, ended, task.ending.answer, outcome=task.outcome, files=files)
        await self._bus.commit(ended)
        await run.note_ending()
        self._bus.end_reader()
        await checkpointer.save_variables()

    def _show_answer(self, answer: Any) -> None:
        if isinstance(answer, Image):
            self._bus.emit(ImageShown("", answer))
        elif is_table(answer):
            self._bus.emit(table_event("", preview(answer, _ANSWER_ROWS)))

    def _set_result(self, run: AgentRun, ended: TaskEnded, answer: Any, **more: Any) -> None:
        self.result = Result(
            answer,
            ended.status,
            ended.usage,
            ended.detail,
            self.id,
            history=tuple(run.history.messages),
            images=tuple(self._images),
            pending=tuple(self._pending.requests.values()),
            **more,
        )

    @contextmanager
    def _watching_workspace(self, task: Task) -> Iterator[None]:
        agent = self._agent
        if agent.code and not (agent.workspace or agent.temporary):
            if _in_default_workspace:
                self._bus.emit(Notice(_SHARED_WORKSPACE, "warning"))
            _in_default_workspace.add(task)
        try:
            yield
        finally:
            _in_default_workspace.discard(task)

    def _listening_task(self) -> Task | None:
        task = self._task
        return task if task and self._takes_notes and not task.token.cancelled else None

    def _collect_images(self, event: Event) -> None:
        if isinstance(event, ImageShown):
            self._images.append(event.image)
        elif isinstance(event, TaskStarted) and not event.roles:
            self._images.clear()

    def _fail(self, reason: str, error: Exception) -> None:
        if self._task:
            self._task.fail(error, reason)
        elif reason != self._last_failure:  # The notice may fail in the same way.
            self._last_failure = reason
            self._bus.emit(Notice(reason, "warning"))
