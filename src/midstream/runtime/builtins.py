"""The tools that the loop itself provides."""

import asyncio
from typing import Any, get_args

from midstream.events import PlanUpdated
from midstream.reply.pieces import Language
from midstream.runtime.context import caller
from midstream.tools.edit import apply_edit
from midstream.tools.tool import Tool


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
    scope = caller.get().scope
    scope.emit(await asyncio.to_thread(apply_edit, scope.workspace, path, (search, replace)))
    return f"Edited {path}."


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


async def _update_plan(steps: list[str], done: int = 0) -> None:
    caller.get().scope.emit(PlanUpdated(tuple(steps), min(done, len(steps))))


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

FINAL_ANSWER = "final_answer"


class Answered(Exception):
    """`final_answer` was called with a valid value."""

    def __init__(self, value: Any) -> None:
        self.value = value


def final_answer_tool(output: Any) -> Tool:
    """`final_answer`, validating its value as the type `output`, if that is not `None`."""

    async def final_answer(value: Any) -> None:
        """End the task with this answer."""
        raise Answered(value)

    if output is None:
        return Tool(final_answer, parameters=_schema(["value"], value={}))
    final_answer.__annotations__["value"] = output
    return Tool(final_answer)
