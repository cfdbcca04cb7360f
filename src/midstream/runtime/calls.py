"""Runs tool calls in the host: checked, approved, recorded, and stoppable."""

import asyncio
from collections.abc import Coroutine
from contextlib import nullcontext
from typing import Any, TypeVar

from midstream.events import (
    ApprovalAnswered,
    ApprovalRequested,
    CallEnded,
    CallProgressed,
    CallStarted,
    ImageShown,
)
from midstream.kernel.tasks import start_soon
from midstream.runtime.builtins import FINAL_ANSWER, Answered
from midstream.runtime.context import Caller, RoleTool, Scope, caller, new_id
from midstream.runtime.feedback import clip
from midstream.runtime.timer import Timer
from midstream.tools.invoke import ToolResult, check, invoke
from midstream.tools.tool import Tool

T = TypeVar("T")

MESSAGE_CHARS = 4_000
_RECORDED_RESULT_CHARS = 200_000


class Cancelled(Exception):
    """The call was stopped by a cut or a timeout."""


class Denied(Exception):
    """A person, or the lack of one, said no. The message is for the model."""


async def require_approval(scope: Scope, name: str, arguments: dict[str, Any], id: str) -> None:
    request = ApprovalRequested(id, name, arguments)
    scope.emit(request)
    approved, note = False, ""
    try:
        decision = await scope.ask(request)
        approved, note = decision.approved, decision.note
    finally:
        scope.emit(ApprovalAnswered(id, approved, note))
    if not approved:
        raise Denied(f"The user did not approve {name}, so it did not run. {note}".strip())


class Calls:
    """The calls of one block, or one direct call."""

    def __init__(self, scope: Scope) -> None:
        self.timer: Timer | None = None
        self.unsettled: list[str] = []
        """The tools with effects that were started and did not end."""
        self._scope = scope
        self._running: dict[asyncio.Task[Any], Tool | None] = {}

    async def make(
        self,
        tool: Tool,
        arguments: dict[str, Any],
        *,
        statement: str | None = None,
        shares_kernel: bool = True,
    ) -> ToolResult:
        """Raises `Refusal`, `Denied`, `Cancelled`, `Answered`, or whatever the tool raises."""
        return await self.stoppable(self._make(tool, arguments, statement, shares_kernel), tool)

    async def stoppable(self, work: Coroutine[Any, Any, T], tool: Tool | None = None) -> T:
        """Await `work`, or raise `Cancelled` once `cancel` has stopped it."""
        task = start_soon(work)
        self._running[task] = tool
        task.add_done_callback(self._running.pop)
        try:
            return await task
        except asyncio.CancelledError:
            if (waiter := asyncio.current_task()) and waiter.cancelling():
                raise
            raise Cancelled from None

    def cancel(self) -> asyncio.Future[Any] | None:
        """Cancel them all. If roles are among them, returns when those will have wound up."""
        for task in self._running:
            task.cancel()
        roles = [task for task, tool in self._running.items() if isinstance(tool, RoleTool)]
        return asyncio.gather(*roles, return_exceptions=True) if roles else None

    async def close(self) -> None:
        self.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)

    async def _make(
        self, tool: Tool, arguments: dict[str, Any], statement: str | None, shares_kernel: bool
    ) -> ToolResult:
        scope, id = self._scope, new_id()
        checked = check(tool, arguments)
        max_bytes = int(scope.limits.tool_result_mb * 2**20)
        if tool.name == FINAL_ANSWER:
            return await invoke(checked, max_bytes=max_bytes)

        untimed = self.timer.paused if self.timer else nullcontext
        with untimed():
            if scope.needs_approval(tool):
                await require_approval(scope, tool.name, arguments, id)
            if not tool.read_only:
                await scope.before_effects()

        def progress(done: float, total: float | None, message: str) -> None:
            scope.emit(CallProgressed(id, done, total, message))

        scope.emit(CallStarted(id, tool.name, arguments, tool.read_only, statement))
        caller.set(Caller(id, scope, shares_kernel))
        try:
            await asyncio.sleep(0)  # if recording the call failed, the cut lands here, before it
            async with scope.world.turn(tool) if scope.world else nullcontext():
                with untimed() if isinstance(tool, RoleTool) else nullcontext():
                    result = await invoke(checked, progress=progress, max_bytes=max_bytes)
        except asyncio.CancelledError:
            if not tool.read_only:
                self.unsettled.append(tool.name)
            scope.emit(CallEnded(id, "cancelled", ""))
            raise
        except Exception as error:
            scope.emit(CallEnded(id, "failed", describe(error)))
            raise
        for image in result.images:
            scope.emit(ImageShown(id, image))
        scope.emit(CallEnded(id, "done", clip(result.text, _RECORDED_RESULT_CHARS)))
        if scope.world and scope.world.env.done:
            raise Answered(None)
        return result


def describe(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}", MESSAGE_CHARS)
