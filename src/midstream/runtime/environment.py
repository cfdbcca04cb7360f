"""Attaches an environment to an agent's loop: its episodes, observations and verdict."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from midstream.environment import Choice, Environment, Observation, Outcome, start_episode
from midstream.errors import MidstreamError
from midstream.events import Observed, Scored
from midstream.runtime.context import StepContext
from midstream.runtime.extension import Extension
from midstream.runtime.history import History
from midstream.runtime.result import TaskStop
from midstream.runtime.settings import AgentSettings
from midstream.text import clip, describe
from midstream.tools.executor import CallRecord
from midstream.tools.tool import Tool

T = TypeVar("T")

_OBSERVATION_CHARS = 200_000
_in_use: set[int] = set()


class EnvironmentSession:
    """One conversation's hold on an environment, which its agent and roles may share."""

    def __init__(self, source: Environment | Callable[[], Environment], seed: int | None) -> None:
        env = source if isinstance(source, Environment) else source()
        if not isinstance(env, Environment):
            raise MidstreamError(f"The function given as env made {env!r}, not an Environment.")
        if id(env) in _in_use:
            raise MidstreamError(
                f"The environment {env.name} is in use by another conversation. "
                "Give env a function that makes one for each."
            )
        _in_use.add(id(env))
        self.env, self._seed = env, seed
        self.goal = ""
        self.actions: tuple[Tool, ...] = ()
        self.episode = self.moves = 0
        self.turn = asyncio.Lock()
        """Held during an action or an observation."""

    async def prepare(self) -> None:
        """Start an episode, unless one is under way."""
        if self.episode and not self.env.done:
            return
        self.env.done = False
        self.goal = await start_episode(self.env, self._seed)
        self.actions = self.actions or tuple(self.env.actions)
        self.episode += 1

    async def close(self) -> None:
        try:
            await self.env.close()
        finally:
            _in_use.discard(id(self.env))


class EnvironmentExtension(Extension):
    """One agent's view of an environment. A role that `joins` acts in its caller's episode."""

    def __init__(self, session: EnvironmentSession, agent: AgentSettings, *, joins: bool) -> None:
        self._session, self._env, self._joins = session, session.env, joins
        self._typed, self._acts = agent.output is not None, agent._acts
        self._seen: Observation | None = None
        self._seen_at = (0, 0)
        """The counts of moves and of compactions when the model was last told."""
        self._episode = 0

    async def prepare(self) -> None:
        await self._session.prepare()
        self.topic, self.instructions, self.choices = self._env.name, "", self._choices
        if self._acts:
            self.tools, self.instructions = self._session.actions, self._env.instructions

    async def _choices(self) -> Sequence[Choice]:
        env = self._env
        is_current = env._choices_follow_moves or self._seen_at[0] == self._session.moves
        return await env.choices() if env.lists_every_choice and is_current else ()

    def before_task(self, task: str, history: History) -> str:
        """An episode's goal is told once, or whenever there is no other task."""
        self._seen, goal = None, self._session.goal
        if self._joins:
            return task
        is_new, self._episode = self._episode != self._session.episode, self._session.episode
        if is_new and history.messages:
            history.tell("The environment was started afresh.")
        if not task.strip():
            return goal
        return f"{task}\n{goal}".strip() if is_new and goal not in task else task

    async def before_step(self, history: History, context: StepContext) -> None:
        """Tell the model how things stand, if anything has been done since it was last told."""
        now = self._session.moves, history.compactions
        if self._seen and self._seen_at == now:
            return
        before = self._seen if self._seen_at[1] == history.compactions else None
        self._seen_at = now
        self._seen = seen = await self._ask(self._observe(), "observed", context)
        if seen == before:
            history.tell("Observation: as before.")
            return
        text = clip(seen.text, _OBSERVATION_CHARS)
        context.emit(Observed(text, seen.images))
        history.tell(f"Observation:\n{text}", seen.images)

    async def around_call(self, call: CallRecord, proceed: Callable[[], Awaitable[Any]]) -> Any:
        session, moves = self._session, self._session.moves
        try:
            if call.tool not in session.actions:
                return await proceed()
            async with session.turn:
                if self._env.done:
                    raise RuntimeError("The episode is over.")
                session.moves += not call.tool.read_only
                return await proceed()
        finally:
            call.shows, call.ends_task = session.moves != moves, self._env.done

    async def after_step(self, history: History, context: StepContext) -> TaskStop | None:
        if not self._env.done:
            return None
        await self.before_step(history, context)
        return TaskStop(
            "answered", answer=self._seen.text if self._seen and not self._typed else None
        )

    def as_code(self, reply: str) -> str | None:
        return self._env.translate(reply)

    async def after_task(self, stop: TaskStop, context: StepContext) -> Outcome | None:
        if self._joins or stop.status not in ("answered", "limit"):
            return None
        answer = stop.answer if stop.status == "answered" and not self._env.done else None
        outcome = await self._ask(self._env.outcome(answer), "scored", context)
        if outcome != Outcome():
            context.emit(Scored(self._env.name, outcome.success, outcome.metrics))
        return outcome

    async def _observe(self) -> Observation:
        async with self._session.turn:
            return await self._env.observe()

    async def _ask(self, work: Awaitable[T], done: str, context: StepContext) -> T:
        try:
            async with asyncio.timeout(context.limits.timeout):
                return await work
        except Exception as error:
            raise MidstreamError(
                f"The environment {self._env.name} could not be {done}. {describe(error)}"
            ) from error
