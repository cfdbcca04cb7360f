"""One agent's view of a world, during one task: what it is shown, and how the episode is judged."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from midstream.environment import Observation, Outcome
from midstream.errors import MidstreamError
from midstream.events import Observed, Scored
from midstream.runtime.calls import describe
from midstream.runtime.context import Scope
from midstream.runtime.environment import World
from midstream.runtime.feedback import clip
from midstream.runtime.history import History

T = TypeVar("T")

_OBSERVATION_CHARS = 200_000


class View:
    """`judges` is false for a role in its caller's episode."""

    def __init__(self, world: World, scope: Scope, history: History, *, judges: bool) -> None:
        self.seen: Observation | None = None
        """What the history last shows."""
        self._world, self._scope, self._history, self._judges = world, scope, history, judges
        self._moves = world.moves

    @property
    def is_over(self) -> bool:
        return self._world.env.done

    async def look(self) -> None:
        """Tell the model how things stand, if anything has been done since it was last told."""
        if self.seen and self._moves == self._world.moves:
            return
        self._moves = self._world.moves
        before, now = self.seen, await self._asked(self._world.observe(), "observed")
        self.seen = now
        if now == before:
            self._history.tell("Observation: as before.")
            return
        text = clip(now.text, _OBSERVATION_CHARS)
        self._scope.emit(Observed(text, now.images))
        self._history.tell(f"Observation:\n{text}", now.images)

    def as_code(self, reply: str) -> str | None:
        return self._world.env.translate(reply) if self._scope.kernel else None

    async def judge(self, answer: Any) -> Outcome | None:
        if not self._judges:
            return None
        outcome = await self._asked(self._world.env.outcome(answer), "scored")
        if outcome != Outcome():
            self._scope.emit(Scored(self._world.env.name, outcome.success, outcome.metrics))
        return outcome

    async def _asked(self, work: Awaitable[T], done: str) -> T:
        try:
            async with asyncio.timeout(self._scope.limits.timeout):
                return await work
        except Exception as error:
            raise MidstreamError(
                f"The environment {self._world.env.name} could not be {done}. {describe(error)}"
            ) from error
