"""Approvals that are given in a later run: which calls wait, and carrying out the answers."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.errors import MidstreamError
from midstream.events import (
    ApprovalAnswered,
    ApprovalRequested,
    CallEnded,
    CallStarted,
    Event,
    StepEnded,
    TaskEnded,
    TaskStarted,
)
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.runtime import feedback
from midstream.runtime.agent_run import AgentRun
from midstream.runtime.builtins import RUN_CODE
from midstream.runtime.context import Feedback, StepContext
from midstream.runtime.settings import roles
from midstream.runtime.task import Task
from midstream.runtime.user_code import code_step, feedback_on
from midstream.text import describe, join
from midstream.tools.approval import Decision
from midstream.tools.context import Abort
from midstream.tools.executor import CallRecord, Deferred, Denied, scrubbed
from midstream.tools.invoke import Checked, Refusal, check
from midstream.tools.results import ToolResult
from midstream.tools.tool import Tool

Approvals = Mapping[str, bool | str]
"""By request id: `True` to make the call, and `False` or a note for the model to refuse it."""

_GO_ON = (
    "Your code stopped there, and nothing after that has run. Earlier variables are kept. "
    "Go on from there."
)


class PendingApprovals:
    """Follows a conversation's events, logged or live, to know which calls wait for an answer.

    An approved call stops waiting only when its `CallStarted` is stored, so it is made once
    however often the answer is sent, and wherever a process dies.
    """

    def __init__(self) -> None:
        self.requests: dict[str, ApprovalRequested] = {}
        self.task = ""
        """The text of the latest task."""
        self.made: list[tuple[CallStarted, str]] = []
        """The calls with effects that the waiting step made, each with its result as JSON."""
        self._asked: dict[str, ApprovalRequested] = {}
        self._started: dict[str, CallStarted] = {}
        self._settling: list[str] = []
        self._settled: dict[str, TaskEnded] = {}
        self._withdrawn: set[str] = set()

    @property
    def any_wait(self) -> bool:
        """Whether a request of an earlier task, or of this one, has no answer yet."""
        return bool(self.requests or self._asked)

    def observe(self, event: Event) -> None:
        match event:
            case TaskStarted(roles=()) if event.model:
                self.task = event.task
            case ApprovalRequested() if event.tool != REQUEST_ACCESS:
                self._asked[event.id] = event
            case ApprovalAnswered(id, cancelled=True) if self.requests.pop(id, None):
                self._withdrawn.add(id)
                self.made.clear()
            case ApprovalAnswered(id, approved):
                self._asked.pop(id, None)
                if id in self.requests and (
                    not approved or self.requests[id].tool == RUN_CODE.name
                ):
                    self._settle(id)
            case CallStarted(id):
                if id in self.requests:
                    self._settle(id)
                if not (event.read_only or event.roles):
                    self._started[id] = event
            case CallEnded(id, status, result) if started := self._started.pop(id, None):
                if status == "done":
                    self.made.append((started, result))
            case StepEnded(roles=()) if event.ending not in ("waiting", "dropped"):
                self.made.clear()
            case TaskEnded(roles=()):
                self.requests |= self._asked if event.status == "waiting" else {}
                self._settled |= dict.fromkeys(self._settling, event)
                self._asked, self._settling = {}, []

    def earlier_ending(self, approvals: Approvals) -> TaskEnded | None:
        """If all of these were answered before, how the task that took them ended."""
        for id in approvals:
            if id in self._withdrawn:
                raise MidstreamError(f"The request {id} was withdrawn when a later task began.")
            if id not in self.requests and id not in self._settled:
                raise MidstreamError(
                    f"No call with the id {id!r:.80} has waited for approval here."
                )
        if any(id in self.requests for id in approvals):
            return None
        return max((self._settled[id] for id in approvals), key=lambda ended: ended.time)

    def withdraw(self, run: AgentRun) -> None:
        """A new task has come, so the waiting calls are never made."""
        for request in list(self.requests.values()):
            answer = ApprovalAnswered(request.id, False, cancelled=True)
            run.emit(replace(answer, roles=request.roles, parent=request.parent))
            run.history.tell(f"Nobody approved {_named(request)}, so it was not made.")

    def _settle(self, id: str) -> None:
        del self.requests[id]
        self._settling.append(id)


async def continue_task(
    run: AgentRun, task: Task, pending: PendingApprovals, approvals: Approvals
) -> None:
    """Make or refuse the calls that waited, tell the model, and go on with its task."""
    note, task.text = task.text, task.text.strip() or pending.task
    loop = await run.start(task)
    for request in [each for each in pending.requests.values() if each.id in approvals]:
        if task.token.cancelled:
            break
        context = await _context_of(request, run, task) if request.roles else loop.context
        told = await _carry_out(request, Decision.of(approvals[request.id]), context)
        run.history.tell(told.text, told.images)
    if pending.any_wait:
        task.stop("waiting", "It waits for an approval.")
    run.history.tell(join(_GO_ON if run.agent.code else "Go on from there.", note.strip()))
    for started, result in pending.made:
        with suppress(ValueError):  # A long result is clipped in the log, and cannot be replayed.
            if tool := loop.context.offered.get(started.tool):
                made = ToolResult(json.loads(result), result)
                loop.context.resend.note_call(
                    CallRecord(tool, started.arguments, state="made", result=made)
                )
    loop.resumes = loop.replied = True
    await loop.run()


async def _context_of(request: ApprovalRequested, run: AgentRun, task: Task) -> StepContext:
    """The step context of the role that made the request."""
    for name in request.roles:
        role = next((each for each in roles(run.agent) if each.name == name), None)
        if role is None:
            raise MidstreamError(
                f"The call of {request.tool} needs the role {name}, which is gone."
            )
        run = await run.role(role, request.parent, run.handle)
    return run.step_context(task)


async def _carry_out(
    request: ApprovalRequested, decision: Decision, context: StepContext
) -> Feedback:
    named = _named(request)
    try:
        context.executor.answer(request, decision)
    except Denied as denied:
        return Feedback(f"About {named}: {denied}")
    if request.tool == RUN_CODE.name:
        asks = context.executor.asks
        executor = replace(context.executor, asks=lambda tool: tool is not RUN_CODE and asks(tool))
        step = await code_step(replace(context, executor=executor), **request.arguments).run(0)
        told = feedback_on(step)
        return replace(told, text=f"The user approved {named}.\n{told.text}")
    checked = _as_shown(request, context.offered.get(request.tool))
    call = CallRecord(
        checked.tool, checked.arguments, id=request.id, checked=checked, approved=True
    )
    deadline = Deadline(context.limits.timeout)
    try:
        with deadline.running(), context.task.on_cancel(deadline.stop):
            result = await context.execute(call, deadline)
    except (Cancelled, Deferred):
        return Feedback(f"The user approved {named}. {feedback.on_calls([call])}")
    except Exception as error:
        if isinstance(error, Abort):
            context.abort(error)
        return Feedback(f"The user approved {named}. It failed: {scrubbed(describe(error))}")
    text = await feedback.shorten(result.text, context)
    said = f"The user approved {named}. It has now been made, and returned: {text}"
    return Feedback(said, images=result.images)


def _as_shown(request: ApprovalRequested, tool: Tool | None) -> Checked:
    """The call with exactly the arguments that the approver saw, even if a default has changed."""
    if tool is None:
        raise MidstreamError(f"The approved call needs the tool {request.tool}, which is gone.")
    for arguments in (request.written or request.arguments, request.arguments):
        with suppress(Refusal):
            if (checked := check(tool, arguments)).shown == request.arguments:
                return checked
    raise MidstreamError(f"{request.tool} no longer takes the arguments that were approved.")


def _named(request: ApprovalRequested) -> str:
    by = f", by {request.roles[-1]}" if request.roles else ""
    return f"the call {feedback.signature(request.tool, request.written or request.arguments)}{by}"
