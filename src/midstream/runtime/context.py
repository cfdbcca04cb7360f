"""What a step can reach, and what it gives back."""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from midstream.cancellation import CancelToken
from midstream.deadline import Deadline
from midstream.events import Ending, Event
from midstream.kernel.protocol import Binding, Kernel
from midstream.limits import Limits
from midstream.messages import Image
from midstream.runtime.aids.state import Aids
from midstream.runtime.permissions import Permissions
from midstream.runtime.resend import ResendGuard
from midstream.runtime.result import TaskStop
from midstream.runtime.settings import ProtocolName
from midstream.tools.context import Abort
from midstream.tools.executor import CallRecord, ToolExecutor
from midstream.tools.results import ToolResult
from midstream.tools.toolset import ToolSet


@dataclass(frozen=True, kw_only=True)
class StepContext:
    """All that the steps of one task use: its tools, its kernel, and the way to report events."""

    protocol: ProtocolName
    callable: ToolSet
    """The functions that code may call."""
    offered: ToolSet
    """The tools that native calls may name."""
    bindings: Sequence[Binding]
    limits: Limits
    output_chars: int
    """How much output the model sees in one step."""
    workspace: Path
    permissions: Permissions
    can_ask: bool
    """Whether somebody can grant the sandbox more."""
    kernel: Kernel | None
    executor: ToolExecutor
    emit: Callable[[Event], None]
    catch_up: Callable[[], Awaitable[None]]
    """Returns once the listeners have had their chance to cut at the events so far."""
    accept_answer: Callable[[dict[str, Any], dict[str, Any]], Awaitable[Any]]
    """Turns the JSON and exact arguments of `final_answer` into the answer, or raises `Refusal`."""
    task: CancelToken[TaskStop]
    aids: Aids = field(default_factory=Aids)
    resend: ResendGuard = field(default_factory=ResendGuard)
    attempts: set[int] = field(default_factory=set)
    """A hash of each block that has run in this task, with its output or its failure."""

    @property
    def read_only(self) -> bool:
        return self.permissions.read_only

    def current_bindings(self) -> list[Binding]:
        """A person may ask to approve a tool at any time, and then it must not start early."""
        return [
            replace(binding, overlaps=False)
            if binding.overlaps and self.executor.may_ask(tool)
            else binding
            for binding, tool in zip(self.bindings, self.callable, strict=True)
        ]

    async def execute(self, call: CallRecord, deadline: Deadline) -> ToolResult:
        """Run a call, unless it repeats one that was made before the reply broke off."""
        if result := self.resend.replay(call):
            return result
        token = current_context.set(self)
        try:
            return await self.executor.execute(call, deadline)
        finally:
            current_context.reset(token)
            self.resend.note_call(call)

    def abort(self, error: Abort) -> None:
        self.task.cancel(TaskStop("failed", str(error) or "A tool aborted the task.", cause=error))


current_context: ContextVar[StepContext] = ContextVar("current_context")
"""For the runtime's own tools: the context of the step that called them."""


@dataclass(frozen=True)
class StepStop:
    """Why a reply is cut. A step's cancel token holds the first of these that it is given."""

    ending: Ending
    answer: Any = None


StepToken = CancelToken[StepStop]


@dataclass(frozen=True)
class Feedback:
    """What the model is told about one block, edit or native call."""

    text: str
    call_id: str | None = None
    images: tuple[Image, ...] = ()
    failed: bool = False
