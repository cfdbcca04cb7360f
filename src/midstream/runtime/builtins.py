"""The tools that the loop itself provides."""

import asyncio
from collections.abc import Collection, Sequence
from typing import Any, get_args

from midstream.cancellation import run_to_end
from midstream.events import PlanUpdated
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.kernel.sandbox.settings import KINDS
from midstream.reply.edits import DIVIDER
from midstream.reply.pieces import Edit, Language
from midstream.runtime.context import current_context
from midstream.tools.edit import EditError, apply_edit, require_whole
from midstream.tools.executor import CallRecord
from midstream.tools.invoke import Checked
from midstream.tools.repair import Ready, Refused, repair_call, resolve_name
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet, free_name


def _schema(required: list[str], **properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _handled_by_the_step(**_: Any) -> None:
    raise TypeError("This tool can only be called by a model.")


# `language` comes first so that models write it first, and code can run as it streams.
RUN_CODE = Tool(
    _handled_by_the_step,
    name="run_code",
    description="Run code in a sandbox whose variables last. Returns what it prints.",
    parameters=_schema(
        ["code"],
        language={"type": "string", "enum": list(get_args(Language)), "default": "python"},
        code={"type": "string"},
    ),
)


async def _edit_file(path: str, search: str, replace: str) -> str:
    return await _edit(path, (search, replace))


async def _edit(path: str | None, sections: Sequence[str]) -> str:
    context = current_context.get()
    if context.read_only:
        raise EditError("read-only", "The workspace is read-only, so no file can be changed.")

    async def edit() -> str:
        edited = await asyncio.to_thread(apply_edit, context.workspace, path, sections)
        context.emit(edited)
        return f"Edited {edited.path}."

    return await run_to_end(edit())  # A cut cannot stop the thread, so its edit is still reported.


EDIT_FILE = Tool(
    _edit_file,
    name="edit_file",
    description="Replace whole lines that occur once in a file. An empty search creates the file.",
    parameters=_schema(
        ["path", "search", "replace"],
        path={"type": "string"},
        search={"type": "string"},
        replace={"type": "string"},
    ),
)


def fenced_edit(edit: Edit) -> CallRecord:
    """A SEARCH/REPLACE block as a call of `edit_file`. Raises `EditError` if it is incomplete."""
    require_whole(edit.sections, edit.terminated)

    async def apply(**_: object) -> str:
        # If the text holds several dividers, only the file can tell which is the real one.
        return await _edit(edit.path, edit.sections)

    search, *rest = edit.sections
    arguments = {"path": edit.path or "", "search": search, "replace": DIVIDER.join(rest)}
    tool = Tool(apply, name=EDIT_FILE.name, parameters=EDIT_FILE.parameters)
    return CallRecord(tool, arguments, checked=Checked(tool, arguments, arguments))


async def _update_plan(steps: list[str], done: int = 0) -> None:
    current_context.get().emit(PlanUpdated(tuple(steps), min(done, len(steps))))


UPDATE_PLAN = Tool(
    _update_plan,
    name="update_plan",
    description="Show the user your plan: all of its steps, and how many are done.",
    parameters=_schema(
        ["steps"],
        steps={"type": "array", "items": {"type": "string"}},
        done={"type": "integer", "minimum": 0, "default": 0},
    ),
)

ASK_FOR_ACCESS = Tool(
    _handled_by_the_step,
    name=REQUEST_ACCESS,
    description="Ask the user to let the sandbox reach a domain, path, package or port.",
    parameters=_schema(
        ["kind", "target"],
        kind={"type": "string", "enum": list(KINDS)},
        target={"type": ["string", "integer"]},
        reason={"type": "string", "maxLength": 500},
    ),
)

FINAL_ANSWER = "final_answer"
KEEP_FUNCTION = "keep_function"
"""What an approver is asked about, for a learned function that has effects."""


def final_answer_tool(output: Any) -> Tool:
    """`final_answer`, validating its value as the type `output`, if that is not `None`."""

    def final_answer(value: Any) -> None:
        """End the task with this answer."""
        _handled_by_the_step()

    if output is None:
        return Tool(final_answer, parameters=_schema(["value"], value={}))
    final_answer.__annotations__["value"] = output
    return Tool(final_answer)


class Dispatcher(Tool):
    """Stands for all the tools that are found by search, in native calls.

    Providers only call the tools of a request, and a change to those breaks their caches and the
    signatures of earlier reasoning.
    """

    def __init__(self, search: str, taken: Collection[str]) -> None:
        self.search = search
        super().__init__(
            _handled_by_the_step,
            name=free_name("call_tool", taken),
            description=f"Call a function that came with the task or from {search}.",
            parameters=_schema(
                ["name"],
                name={"type": "string"},
                arguments={"type": "object", "additionalProperties": True},
            ),
        )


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
    return repair_call(tools.alias(tool), arguments, tools).members[0]
