"""The one place where tool calls run: checked, approved, recorded, timed and hooked."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.events import (
    ApprovalAnswered,
    ApprovalRequested,
    CallDetached,
    CallEnded,
    CallProgressed,
    CallStarted,
    Event,
    ImageShown,
)
from midstream.ids import new_id
from midstream.limits import Limits
from midstream.store.scrub import Scrubber
from midstream.text import clip, describe
from midstream.tools.approval import Approve, Decision, ask, tool_asks
from midstream.tools.context import Context, Progress
from midstream.tools.invoke import Checked, check, run_tool
from midstream.tools.results import ToolResult, encode
from midstream.tools.tool import Tool

NOT_MADE = "It was not made."
"""The `result` of a call that was cancelled after its `CallStarted` and before it began."""
_RECORDED_RESULT_CHARS = 200_000

logger = logging.getLogger("midstream.tools")
logger.addHandler(logging.NullHandler())


class Denied(Exception):
    """A person, or the lack of one, said no. The message is for the model."""


class Deferred(Exception):
    """The call waits for an answer in a later run. The message is for the model."""


@dataclass(eq=False)
class CallRecord:
    """One tool call, and what became of it."""

    tool: Tool
    arguments: dict[str, Any]
    """As the model wrote them."""
    statement: str | None = None
    """The id of the statement that makes it, or `None` for a native call."""
    id: str = field(default_factory=new_id)
    shares_kernel: bool = True
    """Whether a role may run its code in the caller's kernel, which it cannot from a thread."""
    exact: dict[str, Any] = field(default_factory=dict)
    """The arguments that JSON cannot hold."""
    checked: Checked | None = None
    """Its validated form. The executor fills this in, unless the caller has."""
    approved: bool = False
    """Whether an earlier run's request has been approved, so that nobody is asked again."""
    state: Literal["not made", "made", "unknown", "running", "replayed"] = "not made"
    """`running`: its thread outlived a cut. `replayed`: it got an earlier call's result."""
    result: ToolResult | None = None
    shows: bool = False
    """Set by a hook if the model must see something after the call, as after a `print`."""
    ends_task: bool = False
    """Set by a hook if nothing is left to do after the call."""
    deadline: Deadline = field(default_factory=lambda: Deadline(None))
    """It is cancelled when the call must stop."""


current_call: ContextVar[CallRecord] = ContextVar("current_call")
"""The call that the running tool serves."""

CallHook = Callable[[CallRecord, Callable[[], Awaitable[Any]]], Awaitable[Any]]
"""Wraps a call. It awaits its second argument to run the tool, and returns the tool's value."""


class UntimedTool(Tool):
    """A tool that has limits of its own, such as a role. Its time is not its caller's."""

    _takes_anything = True
    own_kernel = False
    """Whether it runs apart from its caller's kernel, so that native calls of it may overlap."""


async def _nothing(*_: object) -> None:
    pass


def _ignore(*_: object) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class ToolExecutor:
    """Runs calls for the loop, for `answer_calls` and for explorers. Every part is optional."""

    limits: Limits = field(default_factory=Limits)
    approvers: Sequence[Approve] = ()
    asks: Callable[[Tool], bool] = lambda _: False
    """Whether a tool needs approval, whatever its own `approve` says."""
    hooks: Sequence[CallHook] = ()
    """Outermost first."""
    deps: Any = None
    conversation: str = ""
    emit: Callable[[Event], None] = _ignore
    commit: Callable[[Event], Awaitable[None]] = _nothing
    """Emits an event that announces an effect, and returns once it is stored."""
    before_effects: Callable[[], Awaitable[None]] = _nothing
    on_detached: Callable[["ToolExecutor", CallRecord, asyncio.Future[Any]], None] = _ignore
    """Given a call whose thread runs on after a cut, and the future to `settle` it with."""

    def may_ask(self, tool: Tool) -> bool:
        return bool(tool.approve) or self.asks(tool)

    async def execute(self, call: CallRecord, deadline: Deadline | None = None) -> ToolResult:
        """Raises `Refusal`, `Denied`, `Deferred`, `Cancelled`, or whatever the tool raises."""
        tool, deadline = call.tool, deadline or call.deadline
        call.deadline = deadline
        checked = call.checked = call.checked or check(tool, call.arguments, call.exact)
        context = Context(self.deps, call_id=call.id, conversation=self.conversation)
        with deadline.interruptible():
            with deadline.paused():
                if not call.approved and (
                    self.asks(tool) or await tool_asks(tool, checked.values, context)
                ):
                    await self.require_approval(call.id, tool.name, checked.shown, call.arguments)
                if not tool.read_only:
                    await self.before_effects()
            with deadline.paused() if isinstance(tool, UntimedTool) else nullcontext():
                return await self._run(call, checked, context, deadline)

    async def require_approval(
        self, id: str, name: str, shown: dict[str, Any], written: dict[str, Any] | None = None
    ) -> Decision:
        """Raises `Denied` or `Deferred` unless the answer is yes."""
        request = ApprovalRequested(id, name, shown, None if written == shown else written)
        try:
            await self.commit(request)  # An approver may look for what its listener has shown.
            decision = await ask(self.approvers, request)
        except asyncio.CancelledError:
            self.emit(ApprovalAnswered(id, False, cancelled=True))
            raise
        if decision.later:
            raise Deferred(f"{name} has not run. It waits for the user's approval.")
        self.answer(request, decision)
        return decision

    def answer(self, request: ApprovalRequested, decision: Decision) -> None:
        """Record the answer to a request. Raises `Denied` unless it is yes."""
        self.emit(ApprovalAnswered(request.id, decision.approved, decision.note))
        if not decision.approved:
            refusal = f"The user did not approve {request.tool}, so it did not run."
            raise Denied(f"{refusal} {decision.note}".strip())

    def settle(self, call: CallRecord, thread: asyncio.Future[Any]) -> str:
        """Record how a call that outlived its cut has ended. Returns its result or error."""
        try:
            return self._succeeded(call, thread.result()).text
        except Exception as error:
            return self._failed(call, error)

    async def _run(
        self, call: CallRecord, checked: Checked, context: Context, deadline: Deadline
    ) -> ToolResult:
        tool, threads = call.tool, list[asyncio.Future[Any]]()
        context._report = self._reporter(call)
        proceed: Callable[[], Awaitable[Any]] = partial(run_tool, checked, context, threads.append)
        for hook in reversed(self.hooks):
            proceed = partial(hook, call, proceed)
        token = current_call.set(call)
        try:
            await self.commit(
                CallStarted(call.id, tool.name, call.arguments, tool.read_only, call.statement)
            )
            if deadline.cancelled:  # Storing the event failed, or a listener cut at it.
                raise Cancelled
            call.state = "unknown"
            return self._succeeded(call, await proceed())
        except (asyncio.CancelledError, Cancelled):
            if threads and not tool.read_only:
                call.state = "running"
                self.emit(CallDetached(call.id))
                self.on_detached(self, call, threads[-1])
            else:
                self.emit(CallEnded(call.id, "cancelled", NOT_MADE * (call.state == "not made")))
            raise
        except Deferred as deferred:  # From a call that a role made.
            self.emit(CallEnded(call.id, "cancelled", str(deferred)))
            raise
        except Exception as error:
            self._failed(call, error)
            raise
        finally:
            current_call.reset(token)

    def _succeeded(self, call: CallRecord, returned: Any) -> ToolResult:
        result = encode(call.tool.name, returned, int(self.limits.tool_result_mb * 2**20))
        call.state, call.result = "made", result
        for image in result.images:
            self.emit(ImageShown(call.id, image))
        self.emit(CallEnded(call.id, "done", clip(result.text, _RECORDED_RESULT_CHARS)))
        return result

    def _failed(self, call: CallRecord, error: Exception) -> str:
        logger.warning("The tool %s raised an exception.", call.tool.name, exc_info=error)
        call.state, message = "made", scrubbed(describe(error))
        self.emit(CallEnded(call.id, "failed", message))
        return message

    def _reporter(self, call: CallRecord) -> Progress:
        loop, home = asyncio.get_running_loop(), threading.get_ident()

        def report(done: float, total: float | None, message: str) -> None:
            if call.state in ("unknown", "running"):
                self.emit(CallProgressed(call.id, done, total, message))

        def from_any_thread(done: float, total: float | None, message: str) -> None:
            if threading.get_ident() == home:
                report(done, total, message)
            else:
                with suppress(RuntimeError):  # The loop has closed, and nobody listens.
                    loop.call_soon_threadsafe(report, done, total, message)

        return from_any_thread


def scrubbed(text: str) -> str:
    """An error's text without the secrets that we know of, as a model may see it."""
    return Scrubber().text(text)
