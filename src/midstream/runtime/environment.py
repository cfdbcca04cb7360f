"""An environment in use: its episode, and the turns that actions take in it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from midstream.environment import Environment, Observation
from midstream.errors import MidstreamError
from midstream.tools.tool import Tool

EnvSource = Environment | Callable[[], Environment]

_in_use: set[int] = set()


async def start_episode(env: Environment, seed: int | None) -> str:
    """Returns its goal."""
    try:
        return await env.reset(seed) or ""
    except MidstreamError:
        raise
    except Exception as error:
        raise MidstreamError(
            f"The environment {env.name} could not start. {type(error).__name__}: {error}"
        ) from error


class World:
    """One conversation's hold on an environment."""

    def __init__(self, source: EnvSource, seed: int | None) -> None:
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
        self._turn = asyncio.Lock()

    async def get_ready(self) -> None:
        """Start an episode, unless one is under way."""
        if self.episode and not self.env.done:
            return
        self.env.done = False
        self.goal = await start_episode(self.env, self._seed)
        self.actions = self.actions or tuple(self.env.actions)
        self.episode += 1

    @asynccontextmanager
    async def turn(self, tool: Tool) -> AsyncIterator[None]:
        """Held during any tool's call, so that actions take turns and are counted."""
        if tool not in self.actions:
            yield
            return
        async with self._turn:
            if self.env.done:
                raise RuntimeError("The episode is over.")
            self.moves += not tool.read_only
            yield

    async def observe(self) -> Observation:
        async with self._turn:
            return await self.env.observe()

    async def close(self) -> None:
        try:
            await self.env.close()
        finally:
            _in_use.discard(id(self.env))
