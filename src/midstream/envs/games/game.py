"""A text game as an environment."""

import asyncio
import random
from abc import abstractmethod
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from midstream.environment import Choice, Environment, Observation, Outcome
from midstream.envs.games.engine import Engine, State
from midstream.envs.options import named, path_and_id
from midstream.errors import MidstreamError
from midstream.tools.tool import Tool, tool

_MAX_COMMAND = 190
"""Frotz cuts off a line of about 200 characters."""


def find_games(target: str, suffix: str) -> list[Path]:
    """The file, or those in the folder. A game's id is its path there."""
    path, id = path_and_id(target)
    found = sorted(path.rglob(f"*{suffix}")) if path.is_dir() else [path]
    if not found or found[0].suffix != suffix:
        raise MidstreamError(f"{path} is no {suffix} game, nor a folder of them.")
    return named({each.relative_to(path).as_posix(): each for each in found}, id, path)


def game_targets(target: str, suffix: str) -> list[str]:
    path, _ = path_and_id(target)
    games = find_games(target, suffix)
    return [f"{path}#{game.relative_to(path)}" if path.is_dir() else str(path) for game in games]


class Game(Environment):
    verbs: tuple[str, ...]
    """The words that a command may start with."""
    _choices_follow_moves = True

    def __init__(self, games: Sequence[Path], steps: int, admissible: bool) -> None:
        self._games, self._limit, self._admissible = games, steps, admissible
        self.lists_every_choice = admissible
        self._engine: Engine | None = None
        self._playing: asyncio.Task[str | None] | None = None

    @abstractmethod
    def opening(self, state: State) -> tuple[str, str]:
        """The goal, and the first thing seen."""

    @abstractmethod
    def tidied(self, text: str) -> str:
        """What the engine said, less what is no use to a player."""

    @abstractmethod
    def spelled(self, command: str, admissible: Sequence[str]) -> str | None:
        """What to send for a command that is not listed, or `None` if it cannot work."""

    def worded(self, command: str) -> str:
        """One of the engine's commands, as the player is shown it."""
        return command

    async def reset(self, seed: int | None = None) -> str:
        path = random.Random(seed).choice(self._games)
        await self._settle()
        if not (self._engine and self._engine.is_running and self._engine.path == path):
            await self.close()
            self._engine = await Engine.start(path)
        return self._begin(await self._ask(plan=False))

    async def solution(self) -> list[str]:
        """Start the same game again, and return the commands with which its planner wins."""
        self._begin(await self._ask(plan=True))
        return self._state.plan

    def _begin(self, state: State) -> str:
        self._state, self._steps, self._invalid, self.done = state, 0, 0, False
        goal, first = self.opening(state)
        self._said, self._was_observed = [first], False
        return goal

    async def observe(self) -> Observation:
        """All that the game has said since it was last observed, or else the same again."""
        await self._settle()
        self._was_observed = True
        ending = "You have won." if self._state.won else "The game is over." if self.done else ""
        return Observation("\n".join([*self._said, ending]).strip())

    @property
    def actions(self) -> Sequence[Tool]:
        return [self.do, self.said, *[self.commands] * self._admissible]

    @tool
    async def do(self, command: str) -> None:
        """Type one command."""
        await self._settle()
        # A cut reply cannot call back a command that the engine already has.
        self._playing = asyncio.create_task(self._play(" ".join(command.split())))
        if refusal := await asyncio.shield(self._playing):
            raise MidstreamError(refusal)

    @tool(read_only=True)
    async def said(self) -> str:
        """The game's last reply."""
        await self._settle()
        return self._said[-1]

    @tool(read_only=True)
    async def commands(self, start: str = "") -> list[str]:
        """The commands that work now and begin with `start`."""
        await self._settle()
        return [each for each in self._listed() if each.lower().startswith(start.lower())]

    def _listed(self) -> list[str]:
        return [self.worded(each) for each in self._state.commands]

    async def _play(self, typed: str) -> str | None:
        """Returns why the command failed, if it did. It costs a step either way."""
        before = self._state
        listed = {each.lower(): each for each in before.commands}
        command = typed.lower().removesuffix(".")
        self._steps += 1
        reply = "Nothing happens."
        if len(command) <= _MAX_COMMAND and (
            sent := listed.get(command) or self.spelled(command, before.commands)
        ):
            self._state = await self._ask(command=sent)
            reply = self.tidied(self._state.text)
        ended = self._state.won or self._state.lost
        self.done = ended or self._steps >= self._limit
        if ended or command in listed or self._state.moves > before.moves:
            self._said = [reply] if self._was_observed else [*self._said, reply]
            self._was_observed = False
            return None
        self._invalid += 1
        near = get_close_matches(command[:_MAX_COMMAND], self._listed()) if self._admissible else []
        hint = f" These would work: {', '.join(map(repr, near))}." if near else ""
        return f"{typed[:_MAX_COMMAND]!r} failed. {reply}{hint}"

    async def _settle(self) -> None:
        if self._playing and not self._playing.done():
            await asyncio.wait([self._playing])

    async def _ask(self, **request: Any) -> State:
        if self._engine is None:
            raise MidstreamError("The game has not started. Reset it first.")
        return await self._engine.ask(**request)

    async def outcome(self, answer: Any = None) -> Outcome:
        await self._settle()
        counts = {"steps": float(self._steps), "invalid": float(self._invalid)}
        return Outcome(self._state.won, {"score": self._state.score, **counts})

    async def choices(self) -> Sequence[Choice]:
        return [Choice("do", {"command": each}) for each in self._listed()]

    def translate(self, text: str) -> str | None:
        """A bare command, as in `> go to desk 1`. A sentence with a capital is an answer."""
        command = text.strip().removeprefix("Action:").strip("> `")
        is_command = command.partition(" ")[0] in self.verbs and "\n" not in command
        return f"do({command!r})" if is_command else super().translate(text)

    async def close(self) -> None:
        if self._playing:
            self._playing.cancel()
        await self._settle()
        engine, self._engine = self._engine, None
        if engine:
            await engine.close()
