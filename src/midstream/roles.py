"""Ready-made agents. Each takes the keywords of `Agent`, and can be a role or stand alone."""

import os
from collections.abc import Iterable
from typing import Any

from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.models.protocol import Model
from midstream.runtime.builtins import UPDATE_PLAN
from midstream.search.policies import read_policies
from midstream.util.templates import template

__all__ = ["interpreter", "planner", "policy_stack", "tools_only"]

_SHARED_WITH_INTERPRETER = ("docs", "embeddings", "reranker", "protocol", "limits")
_SHARED_WITH_POLICIES = (*_SHARED_WITH_INTERPRETER, "env", "toolbox", "skills", "code")


class _Delegator(Agent):
    """The root of a stack in which only the policies act."""

    _acts = False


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

    It gets an `interpreter` too, with its docs, protocol and limits, unless a role has that name.
    """
    team = list(tools)
    if not any(getattr(member, "name", None) == "interpreter" for member in team):
        team.append(interpreter(**_among(options, _SHARED_WITH_INTERPRETER)))
    instructions = f"{template('planner')}\n\n{instructions}".strip()
    options.setdefault("name", "planner")
    return Agent(model, tools=[*team, UPDATE_PLAN], instructions=instructions, **options)


def policy_stack(
    model: str | Model | None = None,
    *,
    policies: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = "web",
    tools: Iterable[Any] = (),
    instructions: str = "",
    **options: Any,
) -> Agent:
    """An agent that hands parts of its task to policies, which may do so in turn (SteP).

    `policies` names the library `"web"`, Markdown files, or folders of them. Each policy is a role
    in the same episode of `env`, and may call any policy, itself included.
    """
    if options.get("env") is None:
        raise MidstreamError("Policies act in an environment. Name one with --env, or env=.")
    library = read_policies([policies] if isinstance(policies, str | os.PathLike) else policies)

    def prompt(own: str) -> str:
        # What all have in common comes first, where a prompt cache keeps it across a push.
        return "\n\n".join(filter(None, [template("stack"), instructions, own]))

    kind = Agent if library.root_acts else _Delegator
    root = kind(model, tools=tools, instructions=prompt(library.root), **options)
    shared = _among(options, _SHARED_WITH_POLICIES)
    members = [
        Agent(
            name=each.name, description=each.description, instructions=prompt(each.body), **shared
        )
        for each in library.policies
    ]
    team = [*root.tools, *members]
    for agent in (root, *members):
        agent.tools = list(team)
    return root


def _among(options: dict[str, Any], keys: Iterable[str]) -> dict[str, Any]:
    return {key: options[key] for key in keys if key in options}
