"""Roles: agents that another agent calls as tools."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

from midstream.kernel.jupyter import connection_file, is_jupyter
from midstream.kernel.worker.tables import preview
from midstream.live import is_table, shown
from midstream.runtime.kernels import KernelHandle, KernelSpec
from midstream.runtime.resources import temporary_workspace
from midstream.runtime.settings import AgentSettings, needs_own_kernel, only_reads, sandbox_for
from midstream.runtime.task import Task
from midstream.tools.executor import Deferred, UntimedTool
from midstream.tools.tool import Tool

_MOST_INLINED_ROWS = 2_000
_PARAMETERS = {
    "type": "object",
    "properties": {"task": {"type": "string"}},
    "required": ["task"],
    "additionalProperties": True,
}


class RoleError(Exception):
    """A role ended without an answer."""


def role_tool(
    role: AgentSettings, run: Callable[[str, dict[str, Any]], Awaitable[Task]]
) -> UntimedTool:
    """The tool by which a role is called. `run` does a task, and returns it once it has ended."""

    async def call(task: str, **data: Any) -> Any:
        ending = (await run(task, data)).ending
        if ending.status == "waiting":
            raise Deferred(f"{role.name} stopped at a call that waits for the user's approval.")
        if ending.status != "answered":
            raise RoleError(f"{role.name} gave no answer. {ending.detail}")
        return ending.answer

    about = f"{role.description} An agent: give it a task in words, and data by keyword.".strip()
    tool = UntimedTool(
        call, name=role.name, description=about, parameters=_PARAMETERS, read_only=only_reads(role)
    )
    tool.own_kernel = needs_own_kernel(role) and not connection_file(role.kernel)
    tool._exact, tool._raises = {"*": ""}, (RoleError,)
    if role.output is not None:
        tool._returns = _answer_schema(role.output)
    return tool


def _answer_schema(output: Any) -> dict[str, Any]:
    def answer() -> None: ...

    answer.__annotations__["return"] = output
    return Tool(answer)._returns


def kernel_for(
    role: AgentSettings, callers: Sequence[KernelHandle], stack: AsyncExitStack, *, can_share: bool
) -> KernelHandle:
    """The caller's kernel, which is the last of `callers`, or a new one that `stack` closes."""
    here, notebook = callers[-1], connection_file(role.kernel)
    if can_share and (not needs_own_kernel(role) or here.is_attached_to(notebook)):
        return here
    if any(each.is_attached_to(notebook) for each in callers):
        raise RoleError(f"{role.name} needs the notebook, which is waiting for this call.")
    kind = role.kernel if is_jupyter(role.kernel) or here.notebook else here.spec.kind
    workspace = temporary_workspace(stack) if role.temporary else role.workspace or here.workspace
    sandbox = sandbox_for(role, here.spec.sandbox)
    handle = here.another(KernelSpec(workspace, sandbox, role.limits, kind))
    stack.push_async_callback(handle.close)
    return handle


def inlined(data: Mapping[str, Any]) -> str:
    """For a role that runs no code, its data goes in its message."""

    def text(value: Any) -> str:
        if is_table(value):
            return "\n".join(",".join(x or "" for x in row) for row in _rows(value))
        return value if isinstance(value, str) else json.dumps(shown(value), ensure_ascii=False)

    return "".join(f"\n\n<{name}>\n{text(value)}\n</{name}>" for name, value in data.items())


def _rows(table: Any) -> list[Any]:
    start = preview(table, _MOST_INLINED_ROWS)
    rest = start["total"] - len(start["rows"])
    return [start["columns"], *start["rows"], *([[f"and {rest:,} more rows"]] if rest else [])]
