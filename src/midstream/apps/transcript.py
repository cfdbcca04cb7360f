"""The one model of a conversation that every front end draws.

Events are flat, and name each other by id. `Transcript.read` joins them into a tree: a task holds
prose, blocks and calls; a block holds statements; a statement holds calls; and a call of a role
holds another task. Each part points to the one that holds it. A front end draws the changes that
`read` returns, and keeps what it needs, so a long run's output does not pile up here.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from midstream import events as e
from midstream.apps.wording import answer_text, call_text
from midstream.kernel.sandbox.grants import REQUEST_ACCESS, Grant
from midstream.runtime.builtins import EDIT_FILE
from midstream.tools.executor import NOT_MADE

StatementState = Literal[
    "waiting", "asking", "running", "done", "failed", "interrupted", "skipped", "unknown"
]
CallState = Literal[
    "asking", "approved", "running", "detached", "done", "failed", "stopped", "not made", "unknown"
]
"""`detached` is still running after a cut. `stopped` was cut, and has no effects."""

_MORE_THAN_COMMENTS = re.compile(r"^[ \t]*[^\s#/]", re.MULTILINE)


@dataclass(eq=False)
class Task:
    """One message to the agent or to a role, and all that it set off."""

    prompt: str = ""
    roles: tuple[str, ...] = ()
    call: "Call | None" = None
    """The call that started it, for a role."""
    by_user: bool = False
    """Whether it is the user's own code, which no model wrote."""
    ending: e.Ending | None = None
    """Why its latest reply ended."""
    end: e.TaskEnded | None = None
    """`None` until it ends, and for good if its process was killed."""

    @property
    def answer(self) -> str | None:
        answered = self.end is not None and self.end.status == "answered"
        return answer_text(self.end.answer) if self.end and answered else None

    @property
    def unshown_answer(self) -> str | None:
        """The answer if it came from `final_answer`. Any other has been shown as prose."""
        return self.answer if self.ending == "answer" else None


@dataclass(eq=False)
class Prose:
    """A stretch of the reply's Markdown, or of the model's reasoning."""

    task: Task
    is_reasoning: bool


@dataclass(eq=False)
class Block:
    task: Task
    language: str
    rest: str = ""
    """The code after its last whole statement. If the block closes on some, that never ran."""
    rest_line: int = 1
    """The number of the first line of `rest`, from 1."""

    @property
    def has_rest(self) -> bool:
        return _MORE_THAN_COMMENTS.search(self.rest) is not None


@dataclass(eq=False)
class Statement:
    task: Task
    block: Block
    id: str
    line: int
    source: str
    state: StatementState = "waiting"
    error: str = ""

    @property
    def only_answers(self) -> bool:
        """Whether it ran `final_answer("...")`, whose text is about to be shown as the answer."""
        if self.state != "done" or not self.source.lstrip().startswith("final_answer("):
            return False
        try:
            body = ast.parse(self.source).body
        except (SyntaxError, ValueError, RecursionError):
            return False
        match body:
            case [ast.Expr(ast.Call(ast.Name(), [ast.Constant(str())], []))]:
                return True
        return False


@dataclass(eq=False)
class Call:
    """A call of a tool or a role, an edit, or a request to widen the sandbox."""

    task: Task
    statement: Statement | None
    id: str
    tool: str
    arguments: dict[str, Any]
    state: CallState
    read_only: bool = False
    role: Task | None = None
    edit: e.FileEdited | None = None
    progress: str = ""
    result: str = ""
    """JSON once it is done. Otherwise its error, or a sentence on what became of it."""

    @property
    def text(self) -> str:
        if self.tool == REQUEST_ACCESS and self.arguments.keys() >= {"kind", "target"}:
            return f"Let the sandbox {Grant(self.arguments['kind'], self.arguments['target'])}"
        return call_text(self.tool, self.arguments)

    @property
    def outcome(self) -> str:
        return f"Not made. {self.result}" if self.state == "not made" else self.result


Part = Task | Prose | Block | Statement | Call


@dataclass
class Opened:
    part: Part


@dataclass
class Wrote:
    """More of a prose's text, a block's code or a statement's output."""

    part: Prose | Block | Statement
    text: str


@dataclass
class Changed:
    """Its state, or a call's progress."""

    part: Statement | Call


@dataclass
class Closed:
    """It is in its last state. A statement can still print: a block's last value comes late."""

    part: Part


@dataclass
class Noted:
    """An event that makes no part, such as a notice or an image, with the part that it is in."""

    part: Task | Statement | Call
    event: e.Event

    @property
    def task(self) -> Task:
        return self.part if isinstance(self.part, Task) else self.part.task


Change = Opened | Wrote | Changed | Closed | Noted
_Changes = Iterator[Change]


@dataclass
class _Open:
    """What one task has in progress."""

    task: Task
    writing: Prose | Block | None = None
    statements: list[Statement] = field(default_factory=list)


class Transcript:
    """Reads a conversation's events in order, live or from the log."""

    def __init__(self) -> None:
        self._tasks: dict[str | None, _Open] = {}
        """By the id of the call that started each, as roles may run side by side."""
        self._between_tasks = _Open(Task())
        self._blocks: dict[str, Block] = {}
        self._statements: dict[str, Statement] = {}
        self._calls: dict[str, Call] = {}

    def read(self, event: e.Event) -> list[Change]:
        now = self._tasks.get(event.parent, self._between_tasks)
        match event:
            case e.TaskStarted():
                return list(self._start_task(event))
            case e.TaskEnded():
                now.task.end = event
                return list(self._end_task(event.parent))
            case e.StepEnded():
                now.task.ending = event.ending
                return [*self._end_step(now), Noted(now.task, event)]
            case e.TextWritten(text) | e.ReasoningWritten(text):
                return list(self._write(now, text, isinstance(event, e.ReasoningWritten)))
            case e.ImageShown(origin):
                part = self._statements.get(origin) or self._calls.get(origin)
                return [Noted(part or now.task, event)]
            case e.ReplyEnded() | e.MessageAdded() | e.Notice():
                return [Noted(now.task, event)]
        changes = [*self._read_code(now, event)] or [*self._read_call(now, event)]
        changes = changes or [*self._read_edit(now, event)]
        return changes or [*self._end_prose(now), Noted(now.task, event)]

    def break_off(self) -> list[Change]:
        """Close all that is open, as no more events will come: the log ends here."""
        changes = list(self._end_task(None))
        for call in list(self._calls.values()):
            changes.append(self._close(call, "unknown", "Its outcome is unknown."))
        return changes

    def _start_task(self, event: e.TaskStarted) -> _Changes:
        if not event.roles:
            yield from self._end_task(None)  # the one before, if its process was killed
        call = self._calls.get(event.parent or "")
        task = Task(event.task, event.roles, call, by_user=not event.model)
        self._tasks[event.parent] = _Open(task)
        if call:
            call.role = task
            yield Changed(call)
        yield Opened(task)

    def _end_task(self, parent: str | None) -> _Changes:
        """The agent's own task takes its roles' with it."""
        for key in [each for each in reversed(self._tasks) if parent in (None, each)]:
            now = self._tasks.pop(key)
            yield from self._end_step(now)
            for call in [each for each in self._calls.values() if each.task is now.task]:
                if call.state == "running":
                    yield self._close(call, "unknown", "Its outcome is unknown.")
                elif call.state == "asking":
                    yield self._close(call, "not made", "It was still waiting for approval.")
            for statement in now.statements:
                statement.state = "unknown" if statement.state == "running" else "skipped"
                yield Closed(statement)
            yield Closed(now.task)
        if parent is None:
            self._blocks.clear()
            self._statements.clear()

    def _end_step(self, now: _Open) -> _Changes:
        yield from self._end_writing(now)
        for call in list(self._calls.values()):
            if call.task is now.task and call.state == "approved":
                yield self._close(call, "not made", "It was approved, but cut before it started.")

    def _end_writing(self, now: _Open) -> _Changes:
        if part := now.writing:
            now.writing = None
            yield Closed(part)

    def _end_prose(self, now: _Open) -> _Changes:
        if isinstance(now.writing, Prose):
            yield from self._end_writing(now)

    def _write(self, now: _Open, text: str, is_reasoning: bool) -> _Changes:
        prose = now.writing
        if not (isinstance(prose, Prose) and prose.is_reasoning == is_reasoning):
            if not text.strip():
                return
            yield from self._end_writing(now)
            now.writing = prose = Prose(now.task, is_reasoning)
            yield Opened(prose)
        if text:
            yield Wrote(prose, text)

    def _read_code(self, now: _Open, event: e.Event) -> _Changes:
        match event:
            case e.BlockStarted(id, language):
                yield from self._end_writing(now)
                now.writing = self._blocks[id] = Block(now.task, language)
                yield Opened(now.writing)
            case e.CodeWritten(id, text) if block := self._blocks.get(id):
                block.rest += text
                yield Wrote(block, text)
            case e.StatementQueued(id, block_id, line, source) if block_id in self._blocks:
                block = self._blocks[block_id]
                following = line + source.rstrip("\n").count("\n") + 1
                block.rest = "\n".join(block.rest.split("\n")[following - block.rest_line :])
                block.rest_line = following
                self._statements[id] = Statement(now.task, block, id, line, source)
                now.statements.append(self._statements[id])
                yield Opened(self._statements[id])
            case e.ApprovalRequested(id) | e.StatementStarted(id) if id in self._statements:
                asks = isinstance(event, e.ApprovalRequested)
                self._statements[id].state = "asking" if asks else "running"
                yield Changed(self._statements[id])
            case e.ApprovalAnswered(id) if statement := self._statements.get(id):
                statement.state, statement.error = "waiting", "" if event.approved else _no(event)
                yield Changed(statement)
            case e.OutputWritten(id, text) if statement := self._statements.get(id):
                yield Wrote(statement, text)
            case e.StatementEnded(id, state, error) if statement := self._statements.get(id):
                statement.state, statement.error = state, error or statement.error
                if statement in now.statements:
                    now.statements.remove(statement)
                yield Closed(statement)

    def _read_call(self, now: _Open, event: e.Event) -> _Changes:
        call = self._calls.get(getattr(event, "id", ""))
        match event:
            case e.ApprovalRequested(id, tool, arguments):
                call = Call(now.task, _running(now), id, tool, arguments, "asking")
                yield from self._open(now, call)
            case e.ApprovalAnswered(approved=True) if call and call.tool == REQUEST_ACCESS:
                yield self._close(call, "done", "Allowed.")
            case e.ApprovalAnswered(approved=True) if call:
                call.state = "approved"
                yield Changed(call)
            case e.ApprovalAnswered() if call:
                yield self._close(call, "not made", _no(event))
            case e.CallStarted(read_only=read_only) if call:
                call.state, call.read_only = "running", read_only
                yield Changed(call)
            case e.CallStarted(id, tool, arguments, read_only, statement):
                owner = self._statements.get(statement or "")
                call = Call(now.task, owner, id, tool, arguments, "running", read_only)
                yield from self._open(now, call)
            case e.CallProgressed(_, done, total, message) if call:
                call.progress = f"{done / total:.0%} {message}" if total else f"{done:g} {message}"
                yield Changed(call)
            case e.CallDetached() if call:
                call.state, call.result = "detached", "It cannot be stopped, and is still running."
                yield Changed(call)
            case e.CallEnded(_, "cancelled", result) if call and result == NOT_MADE:
                yield self._close(call, "not made", "It was cut before it started.")
            case e.CallEnded(_, "cancelled") if call and (call.read_only or call.role):
                yield self._close(call, "stopped", "It was stopped.")
            case e.CallEnded(_, "cancelled") if call:
                yield self._close(call, "unknown", "It was stopped, so its outcome is unknown.")
            case e.CallEnded(_, "done" | "failed" as state, result) if call:
                yield self._close(call, state, result)

    def _read_edit(self, now: _Open, event: e.Event) -> _Changes:
        match event:
            case e.CallRefused(tool, _, detail):
                call = self._edit_in_progress(now) if tool == EDIT_FILE.name else None
                if call is None or call.state == "running":
                    call = Call(now.task, None, "", tool, {}, "not made")
                    yield from self._open(now, call)
                yield self._close(call, "not made", detail)
            case e.FileEdited(path):
                if call := self._edit_in_progress(now):
                    call.edit = event
                else:
                    call = Call(now.task, None, "", EDIT_FILE.name, {"path": path}, "approved")
                    call.edit = event
                    yield from self._open(now, call)
                # In a log of format 1, an edit in a reply's text has no call's events.
                yield Changed(call) if call.state == "running" else self._close(call, "done", "")

    def _edit_in_progress(self, now: _Open) -> Call | None:
        mine = (each for each in self._calls.values() if each.task is now.task)
        edits = (each for each in mine if each.tool == EDIT_FILE.name and not each.edit)
        return next((each for each in edits if each.state in ("approved", "running")), None)

    def _open(self, now: _Open, call: Call) -> _Changes:
        yield from self._end_prose(now)
        self._calls[call.id] = call
        yield Opened(call)

    def _close(self, call: Call, state: CallState, result: str) -> Closed:
        call.state, call.result, call.progress = state, result, ""
        del self._calls[call.id]
        return Closed(call)


def _running(now: _Open) -> Statement | None:
    return next((each for each in now.statements if each.state == "running"), None)


def _no(answer: e.ApprovalAnswered) -> str:
    if answer.cancelled:
        return "It was cut while it waited for approval."
    return f"It was not approved. {answer.note}".strip()
