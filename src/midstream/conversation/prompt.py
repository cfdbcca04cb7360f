"""Builds the system prompt from the text files in `prompts/`."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from midstream.step.scope import Scope
from midstream.tools.tool import Tool

_VARIABLES_LISTED = 60


@cache
def template(name: str) -> str:
    return (files("midstream") / "prompts" / f"{name}.md").read_text(encoding="utf-8").strip()


def system_prompt(scope: Scope, tools: Iterable[Tool], instructions: str) -> str:
    """`tools` are those to spell out as functions; native ones are offered as specs instead."""
    if scope.kernel is None:
        sections = [template("tools_only")]
    elif scope.protocol == "native":
        sections = [template("native")]
    else:
        sections = [template("fence")]
        if stubs := "\n".join(scope.callable.stub(tool) for tool in tools):
            sections.append(template("functions").format(stubs=stubs))
    return "\n\n".join([*sections, instructions]).strip()


def describe_variables(variables: dict[str, str]) -> str:
    newest = list(variables.items())[-_VARIABLES_LISTED:]
    lines = [f"{name}: {shape}" for name, shape in newest]
    if hidden := len(variables) - len(newest):
        lines.append(f"and {hidden} more, which dir() lists")
    return "\n".join(lines) or "(none)"
