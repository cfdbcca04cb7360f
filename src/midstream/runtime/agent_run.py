"""An agent at work in a conversation: its tools bound to a kernel, its history and its tasks."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from midstream.cancellation import Cancelled, run_to_end
from midstream.errors import MidstreamError
from midstream.events import CallStarted, Event, Notice, TaskStarted
from midstream.kernel.protocol import Binding
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.messages import Message
from midstream.models.protocol import Model
from midstream.reply.pieces import Language
from midstream.reuse.runs import RunRef
from midstream.runtime.aids.preview import DATA_FILE, SOURCE_FILE, named_files, preview
from midstream.runtime.aids.state import Aids
from midstream.runtime.answers import AnswerChecker
from midstream.runtime.builtins import (
    ASK_FOR_ACCESS,
    EDIT_FILE,
    FINAL_ANSWER,
    RUN_CODE,
    UPDATE_PLAN,
    final_answer_tool,
)
from midstream.runtime.catalog import ToolCatalog
from midstream.runtime.compaction import compact, output_chars
from midstream.runtime.context import StepContext
from midstream.runtime.environment import EnvironmentExtension
from midstream.runtime.extension import Extension
from midstream.runtime.history import History
from midstream.runtime.kernels import KernelHandle, describe_variables
from midstream.runtime.learning import Learning
from midstream.runtime.loop import AgentLoop
from midstream.runtime.permissions import Permissions
from midstream.runtime.prompt import system_prompt
from midstream.runtime.resources import SharedResources
from midstream.runtime.retry import Retries
from midstream.runtime.settings import AgentSettings, AroundCall, ToolCall, roles
from midstream.runtime.subagents import RoleError, inlined, kernel_for, role_tool
from midstream.runtime.surroundings import describe_surroundings
from midstream.runtime.task import Task
from midstream.runtime.user_code import code_step, feedback_on
from midstream.text import describe
from midstream.tools.approval import matches
from midstream.tools.context import Context, with_context
from midstream.tools.exceptions import lineage
from midstream.tools.executor import CallRecord, ToolExecutor, UntimedTool, current_call
from midstream.tools.invoke import check
from midstream.tools.tool import Tool
from midstream.tools.toolbox import Function, usable
from midstream.tools.toolset import ToolSet
from midstream.util.names import avoiding, identifiers


class AgentRun:
    """The state of one agent. The conversation's own lasts; a role's lasts for one call.

    Await `prepare` before anything else.
    """

    def __init__(
        self,
        agent: AgentSettings,
        model: Model,
        handle: KernelHandle,
        shared: SharedResources,
        messages: Sequence[Message] = (),
        called_by: "tuple[AgentRun, str | None] | None" = None,
    ) -> None:
        self.agent, self.model, self.handle, self.shared = agent, model, handle, shared
        callers, self._call_id = (called_by[0]._chain, called_by[1]) if called_by else ((), None)
        self._chain: tuple[AgentRun, ...] = (*callers, self)
        """The conversation's agent, and each role down to this one."""
        self._roles = tuple(each.agent.name for each in self._chain[1:])
        self._task: Task | None = None
        self._refuses_tools: Model | None = None
        self._final_answer = final_answer_tool(agent.output)
        self._request = Context(shared.deps, conversation=shared.id)
        self.history = History(self.emit, messages)
        sharing = next((each for each in callers if each.handle is handle), None)
        own = Permissions(handle, self.emit, shared.news) if callers and not sharing else None
        self.permissions: Permissions = own or (sharing or shared).permissions
        self._surroundings: str | None = None
        learns = agent.learn and not callers
        self._learning = Learning(agent, handle.spec, self.emit) if learns else None
        self._to_learn_from: RunRef | None = None
        self._extension = Extension()
        if session := shared.environments.get(agent):
            joins = any(shared.environments.get(each.agent) is session for each in callers)
            self._extension = EnvironmentExtension(session, agent, joins=joins)

    async def prepare(self) -> None:
        """Gather the tools. Call it again after changing `model`, which may bring its own."""
        await self._extension.prepare()
        await self.shared.read_docs(self.agent, self.handle)
        self._prepared_version = self._mcp_version()
        self.catalog = catalog = self._make_catalog()
        for search in catalog.searches:
            models = self.agent.embeddings, self.agent.reranker
            await search.get_ready(*models, lambda text: self.emit(Notice(text)))
        ours: list[Tool] = [RUN_CODE, EDIT_FILE] if self.agent.code else []
        coding = [tool for tool in ours if not catalog.tools.get(tool.name)]
        asking = [ASK_FOR_ACCESS] if self._can_ask and not catalog.tools.get(REQUEST_ACCESS) else []
        self._callable = ToolSet([*catalog.tools, self._final_answer, *asking])
        self._offered = ToolSet([*coding, *catalog.tools, *catalog.dispatchers, self._final_answer])
        self._bindings = [_binding(tool, self._callable) for tool in self._callable]

    def emit(self, event: Event) -> None:
        self.shared.bus.emit(self._attributed(event))

    async def start(self, task: Task) -> AgentLoop:
        """Announce a task for the model. Returns its loop, to run once the history has the task."""
        await self._extension.prepare()
        task.text = self._extension.before_task(task.text, self.history)
        if not task.text.strip() and not self._roles:
            raise MidstreamError("The task is empty. Say what to do, as text.")
        name = getattr(self.model, "name", type(self.model).__name__)
        await self._announce(
            task, TaskStarted(task.text, name, getattr(self.model, "base_url", ""))
        )
        await self._learn(task)
        answers = AnswerChecker(self.agent, self._final_answer, self._request, task.token)
        context = replace(self.step_context(task, answers), aids=self._aids_for(task))
        instructions = await self._instructions()
        self.permissions.log_grants()
        if self._is_large and self.agent.code and self._surroundings is None:
            self._surroundings = await describe_surroundings(self.handle, can_ask=self._can_ask)
        self._set_prompt(context, instructions)

        async def refit(tools_refused: bool) -> tuple[StepContext, ToolCatalog] | None:
            may_switch = self.agent.code and not self.agent.protocol
            if tools_refused and may_switch and self._refuses_tools is not self.model:
                self._refuses_tools = self.model
            elif tools_refused or self._mcp_version() == self._prepared_version:
                return None
            await self.prepare()
            fitted = replace(self.step_context(task, answers), aids=context.aids)
            self._set_prompt(fitted, instructions)
            return fitted, self.catalog

        return AgentLoop(
            task=task,
            context=context,
            model=self.model,
            history=self.history,
            catalog=self.catalog,
            answers=answers,
            extension=self._extension,
            retries=Retries(self.model, self.emit),
            refit=refit,
            may_store=self.shared.bus.journal is not None,
            news=[] if self._roles else self.shared.news,
        )

    async def run_task(self, task: Task, postscript: str = "") -> None:
        """Have the model do a task. `postscript` follows it in the message, for the model only."""
        loop = await self.start(task)
        self._to_learn_from = RunRef(self.shared.id, task.sequence)
        while loop.news:
            self.history.tell(loop.news.pop(0))
        postscript = await self._give_data(task) + await self._preview(loop) + postscript
        self.history.tell(await self._brief(task.text) + postscript, task.images)
        await loop.run()

    async def run_code(self, task: Task, language: Language, *, remember: bool) -> None:
        """Run a person's code. The answer is the model's feedback, or `final_answer`'s value."""
        if not self.agent.code:
            raise MidstreamError("This agent runs no code, as it was made with code=False.")
        await self._extension.prepare()
        await self._announce(task, TaskStarted(task.text, model=""))
        step = await code_step(self.step_context(task), task.text, language).run(0)
        told = feedback_on(step)
        if remember:
            code = f"```{language}\n{task.text.rstrip()}\n```"
            self.history.tell(f"I ran this myself:\n{code}\n{told.text}")
        if step.ending == "waiting":
            task.stop("waiting", "It waits for an approval.")
        task.stop("failed" if told.failed else "answered", told.text * told.failed)
        answer = step.answer if step.ending == "answer" else told.text
        task.token.reason = replace(task.ending, answer=answer)

    def answer_from_log(self, logged: Any) -> Any:
        """A logged answer, as the `output` type again."""
        if logged is None or self.agent.output is None or any(self._final_answer._exact.values()):
            return logged
        return check(self._final_answer, {"value": logged}).values["value"]

    async def compact(self, task: Task) -> None:
        parts = self.history, self.catalog, self.model, self.step_context(task)
        await compact(task.text, *parts, task.budget, overflowed=False)

    def step_context(self, task: Task, answers: AnswerChecker | None = None) -> StepContext:
        agent, self._task = self.agent, task
        answers = answers or AnswerChecker(agent, self._final_answer, self._request, task.token)
        return StepContext(
            protocol="native" if self._is_native else "fence",
            callable=self._callable,
            offered=self._offered,
            bindings=self._bindings,
            limits=agent.limits,
            output_chars=output_chars(self.model, agent.limits),
            workspace=self.handle.workspace,
            permissions=self.permissions,
            can_ask=self._can_ask,
            kernel=self.handle.kernel if agent.code else None,
            executor=self._make_executor(),
            emit=self.emit,
            catch_up=self.shared.bus.catch_up,
            accept_answer=answers.from_call,
            task=task.token,
        )

    async def role(
        self, role: AgentSettings, call_id: str | None, handle: KernelHandle
    ) -> "AgentRun":
        run = AgentRun(role, role.model or self.model, handle, self.shared, (), (self, call_id))
        await run.prepare()
        return run

    async def _call_role(self, role: AgentSettings, text: str, data: dict[str, Any]) -> Task:
        """Cancelling the call cuts the role's task, which then ends as any task does."""
        if any(each.agent.limits.depth <= below for below, each in enumerate(self._chain[::-1])):
            raise RoleError("Roles are nested as deeply as they may be. Do this task yourself.")
        task = Task(text, (), role.limits, self._task)
        task.variables = data
        call, stop = current_call.get(), partial(task.stop, "cut", "Its caller was stopped.")
        # A cancellation takes a turn of the loop for each level, in which a tool could start.
        with call.deadline.on_cancel(stop):
            await run_to_end(self._run_role(role, task, call), stop)
        return task

    async def _run_role(self, role: AgentSettings, task: Task, call: CallRecord) -> None:
        async with AsyncExitStack() as stack:
            handles = [each.handle for each in self._chain]
            handle = kernel_for(role, handles, stack, can_share=call.shares_kernel)
            with task.token.interruptible():
                variables = await (await handle.start()).variables() if role.code else {}
                run = await self.role(role, call.id, handle)
            listed = f"\n\nThese variables exist:\n{describe_variables(variables)}"
            try:
                await run.run_task(task, listed if variables else "")
            except Exception as error:
                task.fail(error)
                if not isinstance(error, MidstreamError) or not task.started:
                    raise
            finally:
                if task.started:
                    run.emit(task.ended_event())

    async def note_ending(self) -> None:
        """The task that has just ended is one to learn from."""
        if self._learning and self._to_learn_from:
            ref, self._to_learn_from = self._to_learn_from, None
            await self._learning.note(ref)

    async def _learn(self, task: Task) -> None:
        if not self._learning:
            return
        if await self._learning.load():  # A past run may have called one of them.
            await self.prepare()
        asker = self._make_executor() if callable(self.shared.approve) else None
        with suppress(Cancelled), task.token.interruptible():
            await self._learning.before_task(task.text, self.catalog.tools, self._bindings, asker)
        if await self._learning.load():
            await self.prepare()

    async def _announce(self, task: Task, event: TaskStarted) -> None:
        journal = self.shared.bus.journal
        task.started, task.sequence = True, journal.last + 1 if journal else 0
        await self._commit(event)

    async def _commit(self, event: Event) -> None:
        """Store an event before its effect begins, and give listeners their chance to cut."""
        bus = self.shared.bus
        if isinstance(event, CallStarted) and event.read_only:
            self.emit(event)
        else:
            await bus.commit(self._attributed(event))
        await bus.catch_up()

    def _attributed(self, event: Event) -> Event:
        return replace(event, roles=self._roles, parent=self._call_id) if self._roles else event

    def _mcp_version(self) -> int:
        tools = self.shared.mcp_tools.get(self.agent)
        return 0 if tools is None else tools.refresh()

    @property
    def _is_large(self) -> bool:
        return (getattr(self.model, "size", None) or "large" * self._is_native) == "large"

    @property
    def _can_ask(self) -> bool:
        """Only for the conversation's own sandbox, and only of somebody who answers at once."""
        is_own = self.permissions is self.shared.permissions
        return bool(is_own and self.handle.spec.sandbox.askable) and callable(self.shared.approve)

    @property
    def _is_native(self) -> bool:
        protocol = self.agent.protocol or getattr(self.model, "protocol", "fence")
        return (
            protocol == "native" and self.model is not self._refuses_tools
        ) or not self.agent.code

    async def _instructions(self) -> str:
        if not callable(given := self.agent.instructions):
            return given
        try:
            text = with_context(given, self._request)()
            return str((await text if inspect.isawaitable(text) else text) or "")
        except Exception as error:
            raise MidstreamError(f"The instructions failed: {describe(error)}") from error

    def _set_prompt(self, context: StepContext, instructions: str) -> None:
        typed = None if self.agent.output is None else self._final_answer
        listed, acting = self.catalog.listed, self._extension.instructions
        if (servers := self.shared.mcp_tools.get(self.agent)) is not None:
            instructions = "\n\n".join(filter(None, [servers.briefing, instructions]))
        # A text answer is better written as a reply, which streams.
        unoffered = self.catalog.unlisted | (set() if typed else {FINAL_ANSWER})
        if self.agent.read_only:
            unoffered.add(EDIT_FILE.name)
        specs = self._offered.specs(unoffered, in_code=self.agent.code) if self._is_native else ()
        surroundings = self._surroundings if self._is_large else None
        prompt = system_prompt(context, listed, typed, acting, instructions, surroundings)
        self.history.set_prompt(prompt, specs)

    async def _give_data(self, task: Task) -> str:
        """Put the task's data in variables. Returns what the model is told of it."""
        if not (task.variables and self.agent.code and self.handle.kernel):
            return inlined(task.variables)
        # A variable with a tool's name would hide that tool, from the role's callers too.
        tools = {tool.name for each in self._chain for tool in each._bindings}
        data = avoiding(tools, task.variables) if self._roles else task.variables
        shapes = await self.handle.kernel.put(data, rename=bool(self._roles))
        self.shared.checkpointer.variables_changed()
        return f"\n\nIts data is in these variables:\n{describe_variables(shapes)}"

    def _aids_for(self, task: Task) -> Aids:
        agent, history = self.agent, self.history
        schema = None if agent.output is None else self._final_answer.parameters
        named = partial(named_files, task.text, self.handle.workspace)
        return Aids(
            on=agent.aids,
            task=task.text,
            small=not self._is_large,
            told=lambda: "\n".join(each.text for each in history.messages if each.role == "user"),
            choices=self._extension.choices,
            answer_schema=schema
            and {"$defs": schema.get("$defs", {}), **schema["properties"]["value"]},
            files=named(DATA_FILE) if agent.code else [],
            sources=named(SOURCE_FILE) if agent.code else [],
        )

    async def _preview(self, loop: AgentLoop) -> str:
        """Where each statement needs approval, no file is read without it."""
        aids, kernel = loop.context.aids, loop.context.kernel
        names_any = aids.files or aids.sources
        if kernel and names_any and "preview" in aids.on and not self._asks(RUN_CODE):
            with suppress(Cancelled), loop.task.token.interruptible():
                return await preview(aids, kernel, self.handle.workspace)
        return ""

    async def _brief(self, task: str) -> str:
        """The task, with the skills, docs and functions that suit it and are not in the history."""
        library, history = self.shared.skills.get(self.agent), self.history
        skills = ""
        if library:
            await library.get_ready(self._extension.topic, lambda text: self.emit(Notice(text)))
            skills = library.brief(task, self._extension.topic, history.skills)
        catalog, found, offer = self.catalog, "", ""
        if catalog.searches or self._learning:
            told = "\n".join(each.text for each in history.messages)
            offer = self._learning.offer(catalog.tools, told) if self._learning else ""
            found = await asyncio.to_thread(catalog.found_for, task, None, told)
        task = f"Task: {task}" if found else task
        return "\n\n".join(filter(None, [skills, found, task])) + offer

    def _make_catalog(self) -> ToolCatalog:
        agent, shared, pinned = self.agent, self.shared, self._extension.tools

        def warn(text: str) -> None:
            self.emit(Notice(text, "warning"))

        functions = [*pinned, *(each for each in agent.tools if isinstance(each, Tool))]
        functions += [role_tool(each, partial(self._call_role, each)) for each in roles(agent)]
        functions += shared.mcp_tools.get(agent, ())
        taken = {each.name for each in functions}
        functions += [each for each in getattr(self.model, "tools", ()) if each.name not in taken]
        names = identifiers(each.name for each in functions)
        toolbox = usable(shared.toolboxes.get(agent, ()), names.values(), warn)
        asked = {names[tool.name] for tool in functions if tool.approve or self._asks(tool)}
        for each in filter(self._asks, toolbox):
            if asked.isdisjoint(each.needs) and not self._asks(RUN_CODE):
                warn(f"To be asked about {each.name}, name the tools that it calls.")
        known = {*names.values(), *(each.name for each in toolbox)}
        learned = self._learning.functions if self._learning else []
        learned = usable([x for x in learned if x.name not in known], known, lambda _: None)
        docs, most = shared.docs.get(agent, ()), agent.limits.listed_tools
        tools = [*functions, *toolbox, *learned]
        return ToolCatalog(tools, pinned, most, docs, learned=learned, native=self._is_native)

    def _make_executor(self) -> ToolExecutor:
        shared, agents = self.shared, [each.agent for each in self._chain]
        approvers = [shared.approve, *(each.approve for each in agents[1:])]
        hooks = dict.fromkeys(each.around_call for each in agents if each.around_call)
        return ToolExecutor(
            limits=self.agent.limits,
            approvers=[each for each in dict.fromkeys(approvers) if each],
            asks=self._asks,
            hooks=[
                *shared.hooks,
                *(partial(self._call_hook, hook) for hook in hooks),
                self._extension.around_call,
            ],
            deps=shared.deps,
            conversation=shared.id,
            emit=self.emit,
            commit=self._commit,
            before_effects=shared.checkpointer.before_effects,
            on_detached=shared.detached.add,
        )

    async def _call_hook(
        self, hook: AroundCall, call: CallRecord, proceed: Callable[[], Awaitable[Any]]
    ) -> Any:
        assert call.checked
        context = Context(self.shared.deps, call_id=call.id, conversation=self.shared.id)
        seen = ToolCall(call.tool.name, call.checked.values, call.tool.read_only, context)
        returned = hook(seen, proceed)
        return await returned if inspect.isawaitable(returned) else returned

    def _asks(self, tool: Tool) -> bool:
        """Whether a pattern, or being read-only, makes this tool need approval."""
        if any(each.permissions.read_only for each in self._chain) and _acts_outside(tool):
            return True
        patterns = (pattern for each in self._chain[1:] for pattern in each.agent.ask)
        return matches(tool.name, [*self.shared.ask, *patterns])


def _acts_outside(tool: Tool) -> bool:
    """Whether it has effects that a read-only sandbox does not prevent."""
    ours = tool.name in (RUN_CODE.name, EDIT_FILE.name, FINAL_ANSWER) or tool is UPDATE_PLAN
    return not (tool.read_only or ours or isinstance(tool, UntimedTool | Function))


def _binding(tool: Tool, tools: ToolSet) -> Binding:
    keys = tools.keywords(tool)
    words = {key: word for word, key in keys.items()}
    rest = words.get(tool._rest, "")
    return Binding(
        tools.alias(tool),
        tuple(takewhile(lambda word: word != rest, keys)),
        tools.stub(tool),
        overlaps=tool.read_only,
        file=(tool.file.name, tool.file.text) if isinstance(tool, Function) else None,
        rest=rest,
        exact=tuple((words.get(key, key), form) for key, form in tool._exact.items()),
        raises=tuple(map(lineage, tool._raises)),
    )
