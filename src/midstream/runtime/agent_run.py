"""An agent at work: its tools bound to a kernel, its history, and the roles that it calls."""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from typing import TYPE_CHECKING, Any

from midstream.errors import MidstreamError
from midstream.events import Event, Notice, TaskEnded, TaskStarted
from midstream.kernel.jupyter import connection_file, is_jupyter
from midstream.kernel.protocol import Binding
from midstream.kernel.tasks import start_soon
from midstream.messages import Image, Message
from midstream.models.protocol import Model
from midstream.runtime.answers import as_json
from midstream.runtime.briefing import Briefing
from midstream.runtime.budget import Budget
from midstream.runtime.builtins import EDIT_FILE, FINAL_ANSWER, RUN_CODE, final_answer_tool
from midstream.runtime.catalog import Offer
from midstream.runtime.context import Memory, ProtocolName, RoleTool, Scope, caller
from midstream.runtime.environment import World
from midstream.runtime.history import History
from midstream.runtime.kernels import Place
from midstream.runtime.loop import Loop
from midstream.runtime.prompt import describe_variables, system_prompt
from midstream.runtime.result import Result
from midstream.runtime.settings import needs_own_kernel, roles
from midstream.runtime.view import View
from midstream.search.docs import read_docs
from midstream.search.index import Entry
from midstream.search.skills import Skills
from midstream.tools.approval import Approve, ask
from midstream.tools.names import identifiers
from midstream.tools.tool import Tool
from midstream.tools.toolbox import Function, usable
from midstream.tools.toolset import ToolSet

if TYPE_CHECKING:
    from midstream.agent import Agent

_ROLE_PARAMETERS = {
    "type": "object",
    "properties": {"task": {"type": "string"}},
    "required": ["task"],
    "additionalProperties": False,
}


class RoleError(Exception):
    """A role ended without an answer."""


@dataclass
class Commons:
    """What the agent and all of its roles share."""

    emit: Callable[[Event], None]
    approve: Approve | None
    ask: list[str]
    before_effects: Callable[[], Coroutine[Any, Any, None]]
    mcp_tools: Mapping["Agent", Sequence[Tool]]
    toolboxes: Mapping["Agent", Sequence[Function]]
    worlds: Mapping["Agent", World]
    skills: Mapping["Agent", Skills]
    docs: dict["Agent", Sequence[Entry]] = field(default_factory=dict)

    async def read_docs(self, agent: "Agent", place: Place) -> None:
        if agent.docs and agent not in self.docs:
            start = partial(place.start, self.emit)
            self.docs[agent] = await read_docs(agent.docs, place.workspace, start, self.emit)


class Actor:
    def __init__(
        self,
        agent: "Agent",
        model: Model,
        place: Place,
        commons: Commons,
        messages: Sequence[Message] = (),
        called_by: tuple["Actor", str] | None = None,
    ) -> None:
        self.model = model
        self.budget: Budget | None = None
        """That of the task in hand."""
        self._agent, self._place, self._commons = agent, place, commons
        self._caller: Actor | None = called_by[0] if called_by else None
        self._call_id = called_by[1] if called_by else None
        self._roles: tuple[str, ...] = (*self._caller._roles, agent.name) if self._caller else ()
        self._depth: int = agent.limits.depth
        if self._caller:
            self._depth = min(self._depth, self._caller._depth - 1)
        self._ask: tuple[str, ...] = (*self._caller._ask, *agent.ask) if self._caller else ()
        self._final_answer = final_answer_tool(agent.output)
        self._typed = None if agent.output is None else self._final_answer
        self.world = commons.worlds.get(agent)

        self._offer = offer = self._make_offer()
        self.tools = offer.tools
        self.scope = self._make_scope()
        native = self.scope.protocol == "native"
        # A text answer is better written as a reply, which streams.
        unoffered = offer.unlisted if self._typed else {*offer.unlisted, FINAL_ANSWER}
        self.history = History(
            system_prompt(self.scope, offer.listed, self._typed, agent.instructions),
            self.scope.offered.specs(without=unoffered) if native else (),
            self.emit,
            messages,
        )
        self._briefing = Briefing(
            self.history, self.world, commons.skills.get(agent), offer, native
        )

    async def get_ready(self) -> None:
        for search in self._offer.searches:
            await search.get_ready(self._agent.embeddings, lambda text: self.emit(Notice(text)))

    def emit(self, event: Event) -> None:
        if self._caller:
            event = replace(event, roles=self._roles, parent=self._call_id)
        self._commons.emit(event)

    def begin(self, task: str, images: Sequence[Image] = (), context: str = "") -> Loop:
        """Take on a task, which can be cut from now on."""
        scope, world, view = self.fresh_scope(), self.world, None
        if world:
            joins = self._caller is not None and self._caller._is_in(world)
            view = View(world, scope, self.history, judges=not joins)
            task = task if joins else self._briefing.with_goal(task, world)
        if not task.strip() and not self._caller:
            raise MidstreamError("The task is empty. Say what to do, as text.")
        above = self._caller.budget if self._caller else None
        loop = Loop(task, scope, self.model, self.history, self._briefing, self._typed, above, view)
        self.budget = loop.budget
        self.emit(TaskStarted(task, getattr(self.model, "name", type(self.model).__name__)))
        self.history.tell(self._briefing.before(task) + context, images)
        return loop

    def end(self, result: Result) -> None:
        self.emit(TaskEnded(result.status, as_json(result.answer), result.usage, result.detail))

    def with_model(self, model: Model) -> "Actor":
        """A successor, whose prompt and protocol suit that model."""
        actor = Actor(self._agent, model, self._place, self._commons, self.history.messages)
        actor._briefing.take_over(self._briefing)
        return actor

    def fresh_scope(self) -> Scope:
        return replace(self.scope, memory=Memory())

    def _is_in(self, world: World) -> bool:
        return self.world is world or (self._caller is not None and self._caller._is_in(world))

    def _warn(self, text: str) -> None:
        self.emit(Notice(text, "warning"))

    def _make_offer(self) -> Offer:
        agent, commons = self._agent, self._commons
        actions = self.world.actions if self.world else ()
        functions = [*actions, *(each for each in agent.tools if isinstance(each, Tool))]
        functions += [*map(self._as_tool, roles(agent)), *commons.mcp_tools.get(agent, ())]
        taken = {each.name for each in functions}
        functions += [each for each in getattr(self.model, "tools", ()) if each.name not in taken]
        names = identifiers(each.name for each in functions)
        toolbox = usable(commons.toolboxes.get(agent, ()), names.values(), self._warn)
        asked = {names[tool.name] for tool in functions if self._needs_approval(tool)}
        for each in filter(self._needs_approval, toolbox):
            if asked.isdisjoint(each.needs) and not self._needs_approval(RUN_CODE):
                self._warn(f"To be asked about {each.name}, name the tools that it calls.")
        docs = commons.docs.get(agent, ())
        return Offer([*functions, *toolbox], actions, agent.limits.listed_tools, docs)

    def _make_scope(self) -> Scope:
        agent, commons = self._agent, self._commons
        default: ProtocolName = getattr(self.model, "protocol", "fence")
        in_code = ToolSet([*self.tools, self._final_answer])
        ours: list[Tool] = [RUN_CODE, EDIT_FILE] if agent.code else []
        coding = [tool for tool in ours if not self.tools.get(tool.name)]
        return Scope(
            protocol=(agent.protocol or default) if agent.code else "native",
            callable=in_code,
            offered=ToolSet([*coding, *self.tools, *self._offer.dispatchers, self._final_answer]),
            bindings=self._bindings(in_code),
            limits=agent.limits,
            workspace=self._place.workspace,
            kernel=self._place.kernel if agent.code else None,
            emit=self.emit,
            needs_approval=self._needs_approval,
            ask=partial(ask, [*filter(None, [commons.approve or agent.approve])]),
            before_effects=commons.before_effects,
            world=self.world,
        )

    def _bindings(self, tools: ToolSet) -> list[Binding]:
        return [
            Binding(
                tools.alias(tool),
                tuple(tools.keywords(tool)),
                tools.stub(tool),
                overlaps=tool.read_only and not self._needs_approval(tool),
                file=(tool.file.name, tool.file.text) if isinstance(tool, Function) else None,
            )
            for tool in tools
        ]

    def _needs_approval(self, tool: Tool) -> bool:
        patterns = (*self._commons.ask, *self._ask)
        return tool.approve or any(fnmatchcase(tool.name, pattern) for pattern in patterns)

    def _as_tool(self, role: "Agent") -> RoleTool:
        async def call(task: str) -> Any:
            return await self._call_role(role, task)

        about = f"{role.description} An agent: give it a whole task in words.".strip()
        tool = RoleTool(call, name=role.name, description=about, parameters=_ROLE_PARAMETERS)
        tool.own_kernel = needs_own_kernel(role) and not connection_file(role.kernel)
        return tool

    async def _call_role(self, role: "Agent", task: str) -> Any:
        if self._depth < 1:
            raise RoleError("Roles are nested as deeply as they may be. Do this task yourself.")
        call = caller.get()
        place = self._place_for(role, call.shares_kernel)
        try:
            context = ""
            if role.code and (variables := await (await place.start(self.emit)).variables()):
                context = f"\n\nThese variables exist:\n{describe_variables(variables)}"
            if world := self._commons.worlds.get(role):
                await world.get_ready()
            await self._commons.read_docs(role, place)
            model = role.model or self.model
            actor = Actor(role, model, place, self._commons, called_by=(self, call.id))
            await actor.get_ready()
            result = await _to_the_end(actor, actor.begin(task, context=context))
        finally:
            if place is not self._place:
                await asyncio.shield(place.close())
        if result.status != "answered":
            raise RoleError(f"{role.name} gave no answer. {result.detail}")
        return result.answer

    def _place_for(self, role: "Agent", can_share: bool) -> Place:
        here, notebook = self._place, connection_file(role.kernel)
        if can_share and (not needs_own_kernel(role) or here.is_attached_to(notebook)):
            return here
        above: Actor | None = self
        while above:
            if above._place.is_attached_to(notebook):
                raise RoleError(f"{role.name} needs the notebook, which is waiting for this call.")
            above = above._caller
        kind = role.kernel if is_jupyter(role.kernel) or here.notebook else here.kind
        return Place(
            role.workspace or here.workspace, role.sandbox or here.sandbox, role.limits, kind
        )


async def _to_the_end(role: Actor, loop: Loop) -> Result:
    """Cancelling a role's call cuts the role, which then winds up as any task does."""
    running = start_soon(loop.run())
    cancelled = False
    while not running.done():
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            cancelled = True
            loop.stop("cut", "Its caller was stopped.")
    role.end(running.result())
    if cancelled:
        raise asyncio.CancelledError
    return running.result()
