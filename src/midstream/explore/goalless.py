"""An environment as an explorer gets it: with no goal and no score."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from midstream.environment import Choice, Environment, Observation, start_episode
from midstream.events import ApprovalRequested
from midstream.explore.trails import element
from midstream.tools.approval import Approve, ask, matches
from midstream.tools.executor import CallRecord, Denied, ToolExecutor
from midstream.tools.tool import Tool


class Goalless(Environment):
    """Closing it leaves the world open for the next episode."""

    def __init__(self, world: Environment) -> None:
        self._world, self._goal = world, ""
        self.name, self.instructions = world.name, world.instructions
        self.lists_every_choice = world.lists_every_choice
        self._choices_follow_moves = world._choices_follow_moves
        self._seen = ""

    @property
    def done(self) -> bool:
        return self._world.done

    @done.setter
    def done(self, value: bool) -> None:
        self._world.done = value

    @property
    def actions(self) -> Sequence[Tool]:
        return self._world.actions

    async def reset(self, seed: int | None = None) -> str:
        self._goal = await start_episode(self._world, seed)
        self.instructions = self._world.instructions
        return ""

    async def observe(self) -> Observation:
        seen = await self._world.observe()
        self._seen = seen.text.replace(self._goal, "")
        return replace(seen, text=self._seen)

    async def choices(self) -> Sequence[Choice]:
        return await self._world.choices()

    def translate(self, text: str) -> str | None:
        return self._world.translate(text)

    def explaining(self, approve: Approve) -> Approve:
        """Whoever is asked has not seen the page, so an id comes with what it stands for."""

        async def explained(request: ApprovalRequested) -> bool | str:
            arguments = dict(request.arguments)
            if "id" in arguments:
                arguments["element"] = element(arguments["id"], self._seen)
            decision = await ask([approve], replace(request, arguments=arguments))
            return decision.approved or decision.note

        return explained


class Supervised(Goalless):
    """For walks, where no agent asks for approval. A choice that was refused is not offered again.

    With nobody to ask, an action that needs approval is never offered.
    """

    def __init__(self, world: Environment, patterns: Sequence[str], approve: Approve | None):
        super().__init__(world)
        self._patterns, self._approve = patterns, approve
        self._executor = ToolExecutor(
            approvers=[approve] if approve else [], asks=lambda tool: matches(tool.name, patterns)
        )
        self._refused: set[str] = set()

    @property
    def actions(self) -> Sequence[Tool]:
        return [self._asking(each) if self._guards(each) else each for each in super().actions]

    async def choices(self) -> Sequence[Choice]:
        barred = () if self._approve else {t.name for t in super().actions if self._guards(t)}
        offered = await super().choices()
        return [c for c in offered if c.action not in barred and str(c) not in self._refused]

    async def reset(self, seed: int | None = None) -> str:
        self._refused.clear()  # The same id may now mean another thing.
        return await super().reset(seed)

    def _guards(self, tool: Tool) -> bool:
        return bool(tool.approve) or matches(tool.name, self._patterns)

    def _asking(self, tool: Tool) -> Tool:
        async def act(**arguments: Any) -> Any:
            try:
                return (await self._executor.execute(CallRecord(tool, arguments))).value
            except Denied:
                self._refused.add(str(Choice(tool.name, arguments)))
                raise

        return Tool(act, name=tool.name, parameters=tool.parameters)
