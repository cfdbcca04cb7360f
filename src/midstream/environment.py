"""A world that an agent acts in: it is reset, observed, acted on through tools, and scored."""

import ast
import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from midstream.errors import MidstreamError
from midstream.messages import Image
from midstream.tools.tool import Tool


@dataclass(frozen=True)
class Observation:
    """What the model is shown of the world."""

    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Outcome:
    """How an episode came out."""

    success: bool | None = None
    """`None` where the world has no goal of its own to judge by."""
    metrics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Choice:
    """One action that can be taken now, with its arguments."""

    action: str
    arguments: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        """The call, as code."""
        listed = ", ".join(f"{name}={value!r}" for name, value in self.arguments.items())
        return f"{self.action}({listed})"


class Environment(ABC):
    """A world. Its actions are its methods marked with `@tool`, and run in the host, one at a time.

    Making one must be cheap and hold nothing open: `reset` starts it and `close` ends it, and it
    may be reset again after that. An action that raises cuts the reply, as any error does.
    """

    name = "environment"
    """What is learned here is filed under this name, such as `browser:shop.example`."""
    instructions = ""
    """For the system prompt: how to act here, with a short example."""
    done = False
    """Set once the episode is over, which ends the task. `reset` clears it."""

    lists_every_choice = False
    """Whether `choices` has every valid first argument. A local model is held to them."""
    _choices_follow_moves = False
    """Whether they are known after a move too. Usually they are those of the last observation."""

    @abstractmethod
    async def reset(self, seed: int | None = None) -> str:
        """Start an episode. Returns the world's own goal in words, or "" if it has none."""

    @abstractmethod
    async def observe(self) -> Observation:
        """What can be seen now. It is shown with the task, and after each reply that acted."""

    @property
    def actions(self) -> Sequence[Tool]:
        """The functions that the model gets."""
        names = dict.fromkeys(name for each in reversed(type(self).__mro__) for name in vars(each))
        marked = (name for name in names if isinstance(getattr(type(self), name, None), Tool))
        return [getattr(self, name) for name in marked]

    async def outcome(self, answer: Any = None) -> Outcome:
        """Judge the episode as it stands, given the agent's answer if it gave one."""
        return Outcome()

    async def choices(self) -> Sequence[Choice]:
        """The actions worth trying in the state last observed, for exploring."""
        return ()

    def translate(self, text: str) -> str | None:
        """Python for an action in the world's own notation, or `None` if the text is not one.

        Any world takes a reply that is only calls of its actions, such as an unfenced `go(1)`.
        """
        code = text.strip().strip("`").strip()
        called = _literal_calls(code)
        return code if called and called <= {action.name for action in self.actions} else None

    async def close(self) -> None:  # noqa: B027
        """Release whatever `reset` started."""


async def start_episode(env: Environment, seed: int | None) -> str:
    """Reset the environment, and return its goal. Any fault is raised as `MidstreamError`."""
    try:
        return await env.reset(seed) or ""
    except MidstreamError:
        raise
    except Exception as error:
        raise MidstreamError(
            f"The environment {env.name} could not start. {type(error).__name__}: {error}"
        ) from error


def _literal_calls(code: str) -> set[str]:
    """The functions that `code` calls, if it is nothing but calls with literal arguments."""
    names = set()
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(code).body
        for statement in statements:
            match statement:
                case ast.Expr(ast.Call(ast.Name(name), values, keywords)):
                    names.add(name)
                    for value in (*values, *(each.value for each in keywords)):
                        ast.literal_eval(value)
                case _:
                    return set()
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return set()
    return names
