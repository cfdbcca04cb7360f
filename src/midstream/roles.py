"""Ready-made agents. Each takes the keywords of `Agent`, and can be a role or stand alone."""

from collections.abc import Iterable
from typing import Any

from midstream.agent import Agent
from midstream.conversation.prompt import template
from midstream.models.protocol import Model
from midstream.step.builtins import UPDATE_PLAN

__all__ = ["interpreter", "planner", "tools_only"]


def interpreter(model: str | Model | None = None, **options: Any) -> Agent:
    """An agent that works by running code."""
    options.setdefault("name", "interpreter")
    options.setdefault("description", "Runs code: reads files, computes and plots.")
    return Agent(model, **options)


def tools_only(model: str | Model | None = None, *, tools: Iterable[Any], **options: Any) -> Agent:
    """An agent that calls its tools natively, and can neither run code nor edit files."""
    return Agent(model, tools=tools, code=False, **options)


def planner(
    model: str | Model | None = None,
    *,
    tools: Iterable[Any] = (),
    instructions: str = "",
    **options: Any,
) -> Agent:
    """An agent that keeps a visible plan, and hands its steps to the roles among `tools`.

    It gets an `interpreter` too, unless it has a role of that name.
    """
    team = list(tools)
    if not any(getattr(member, "name", None) == "interpreter" for member in team):
        team.append(interpreter(limits=options.get("limits")))
    instructions = f"{template('planner')}\n\n{instructions}".strip()
    options.setdefault("name", "planner")
    return Agent(model, tools=[*team, UPDATE_PLAN], instructions=instructions, **options)
