"""The tools that a client sees."""

from collections.abc import Sequence

from mcp import types

from midstream.runtime.builtins import RUN_CODE
from midstream.search.functions import unlisted_by
from midstream.tools.tool import Tool
from midstream.tools.toolbox import hidden_by
from midstream.tools.toolset import ToolSet

_RUN_CODE = """\
Run code in a sandbox, in the folder {workspace}. Returns what it prints, the value of its last \
expression, and any figures. Python variables last between calls. The first error stops the \
rest, and what ran before it stays done."""

_FUNCTIONS = """\
These Python functions already exist. Call them, and never define them. Loop over calls and feed \
one result into another in code, and print only what you need. help(name) shows one in full."""


async def ask_agent(task: str) -> None:
    """Give a whole task, in words, to an agent that works through it and returns its answer.

    It has the same files, functions and variables as run_code, and remembers its earlier tasks.
    """


ASK_AGENT = Tool(ask_agent)


def listed(tool: Tool, description: str = "") -> types.Tool:
    return types.Tool(
        name=tool.name, description=description or tool.description, input_schema=tool.parameters
    )


def run_code_listed(workspace: str, tools: Sequence[Tool]) -> types.Tool:
    functions = ToolSet(tools)
    sections = [_RUN_CODE.format(workspace=workspace)]
    hidden = hidden_by(tools) | unlisted_by(tools)
    if shown := [tool for tool in functions if functions.alias(tool) not in hidden]:
        sections += [_FUNCTIONS, "\n".join(map(functions.stub, shown))]
    return listed(RUN_CODE, "\n\n".join(sections))
