"""One episode in which an explorer, not a model, picks the actions."""

import asyncio
from dataclasses import dataclass
from typing import NamedTuple

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.environment import Choice, Environment, Observation
from midstream.explore.curiosity import Explorer
from midstream.text import describe
from midstream.tools.executor import CallRecord, ToolExecutor
from midstream.tools.tool import Tool


class Step(NamedTuple):
    choice: Choice
    observation: Observation
    """What was seen after it."""
    error: str | None
    """Why the action failed, if it did."""


@dataclass(frozen=True)
class Walk:
    goal: str
    first: Observation
    steps: tuple[Step, ...]


async def walk(env: Environment, explorer: Explorer, steps: int, seed: int | None = None) -> Walk:
    """Reset, and act until `steps` are taken, the episode ends or no choice is left.

    Actions that need approval are never tried, as nobody is asked. The caller closes `env`.
    """
    env.done = False
    goal = await env.reset(seed) or ""
    actions = {tool.name: tool for tool in env.actions}
    guarded = {name for name, tool in actions.items() if tool.approve}

    async def look() -> tuple[Observation, list[Choice]]:
        seen = await env.observe()
        offered = () if env.done else await env.choices()
        return seen, [each for each in offered if each.action not in guarded]

    first, choices = await look()
    before, taken = first, list[Step]()
    while choices and len(taken) < steps:
        choice = explorer.choose(before, choices)
        error = await _attempt(actions.get(choice.action), choice)
        after, choices = await look()
        explorer.learn(before, choice, after, choices)
        taken.append(Step(choice, after, error))
        before = after
    return Walk(goal, first, tuple(taken))


async def _attempt(tool: Tool | None, choice: Choice) -> str | None:
    if tool is None:
        return f"There is no action {choice.action}."
    await asyncio.sleep(0)  # An action that never waits would keep Ctrl-C out.
    executor = ToolExecutor()
    deadline = Deadline(executor.limits.timeout)
    try:
        with deadline.running():
            await executor.execute(CallRecord(tool, choice.arguments), deadline)
    except Cancelled:
        return f"TimeoutError: stopped after {executor.limits.timeout:g} seconds."
    except Exception as error:
        return describe(error)
    return None
