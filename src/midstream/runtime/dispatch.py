"""Native calls to tools that are not listed.

Providers only call the tools of a request, and a change to those breaks their caches and the
signatures of earlier reasoning. So one constant tool stands for all that are found by search.
"""

from collections.abc import Collection

from midstream.runtime.builtins import RUN_CODE
from midstream.tools.repair import Ready, Refused, mend_call, resolve_name
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet, free_name

_PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "arguments": {"type": "object", "additionalProperties": True},
    },
    "required": ["name"],
    "additionalProperties": False,
}


class Dispatcher(Tool):
    def __init__(self, search: str, taken: Collection[str]) -> None:
        self.search = search
        about = f"Call a function that came with the task or from {search}."
        name = free_name("call_tool", taken)
        super().__init__(RUN_CODE.function, name=name, description=about, parameters=_PARAMETERS)


def dispatched(member: Ready | Refused, tools: ToolSet) -> Ready | Refused:
    """The call that a call of the dispatcher stands for. Any other stands for itself."""
    if not (isinstance(member, Ready) and isinstance(member.tool, Dispatcher)):
        return member
    name, given = member.arguments["name"], member.arguments.get("arguments", {})
    tool = resolve_name(name, tools)
    if tool is None:
        message = f"There is no function named {name[:100]!r}. Find one with {member.tool.search}."
        return Refused(name[:100], "unknown-tool", message)
    if tool is RUN_CODE or tool is member.tool:
        return Refused(tool.name, "unknown-tool", f"Call {tool.name} directly.")
    keys = tools.keywords(tool)  # The model was shown Python's keywords, such as `from_`.
    arguments = {keys.get(word, word): value for word, value in given.items()}
    return mend_call(tools.alias(tool), arguments, tools).members[0]
