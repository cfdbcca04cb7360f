"""A finished task, read back from the log as the program that it ran and the calls that it made."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from midstream import events as e
from midstream.errors import MidstreamError
from midstream.store.log import Log
from midstream.util.names import identifier, identifiers

UNKNOWN = object()
"""The result of a call that failed, or that was too long for the log to keep whole."""


class RunRef(NamedTuple):
    conversation: str
    start: int
    """The log's number for the task's `TaskStarted`."""


@dataclass
class PastCall:
    """`tool` and the keys of `arguments` are spelled as code spells them."""

    tool: str
    arguments: dict[str, Any]
    has_effects: bool
    result: Any = UNKNOWN


@dataclass
class PastStatement:
    source: str
    step: int
    status: str = "skipped"
    calls: list[PastCall] = field(default_factory=list)


@dataclass
class PastRun:
    task: str = ""
    statements: list[PastStatement] = field(default_factory=list)
    answer: Any = None
    answered: bool = False
    objected: bool = False
    """Whether a person corrected it, took it back, or marked it as bad."""
    is_python: bool = True
    """Whether Python and tool calls are all that it did."""

    @property
    def went_well(self) -> bool:
        return self.answered and not self.objected

    @property
    def calls(self) -> list[PastCall]:
        return [call for each in self.statements for call in each.calls]


def read_run(log: Log, ref: RunRef) -> PastRun:
    """Empty if its conversation has been deleted."""
    reader, is_over = _Reader(), False
    with suppress(MidstreamError):
        for _, event in log.events(ref.conversation, ref.start - 1):
            if event.roles:
                continue
            # A person may run code of their own before they mark the task.
            if is_over and isinstance(event, e.TaskStarted) and event.model:
                break
            if not is_over or isinstance(event, e.TaskMarked | e.Rewound):
                reader.judge(event)
                reader.follow(event)
            is_over |= isinstance(event, e.TaskEnded)
    return reader.run


class _Reader:
    def __init__(self) -> None:
        self.run, self._step = PastRun(), 0
        self._statements: dict[str, PastStatement] = {}
        self._calls: dict[str, PastCall] = {}

    def judge(self, event: e.Event) -> None:
        run = self.run
        match event:
            case e.TaskStarted(task):
                run.task = task
            case e.TaskEnded(status, answer):
                run.answered, run.answer = status == "answered", answer
            case e.TaskMarked(good):
                run.objected = not good
            case e.Steered() | e.Rewound() | e.Scored(success=False):
                run.objected = True
            case e.FileEdited() | e.Observed():
                run.is_python = False
            case e.BlockStarted(_, language):
                run.is_python &= language == "python"

    def follow(self, event: e.Event) -> None:
        match event:
            case e.StepStarted():
                self._step += 1
            case e.StatementQueued(id, _, _, source):
                self._add(id, source)
            case e.CallStarted(id, tool, arguments, read_only, statement):
                spelled = dict(
                    zip(identifiers(arguments).values(), arguments.values(), strict=True)
                )
                call = self._calls[id] = PastCall(identifier(tool), spelled, not read_only)
                owner = self._statements.get(statement or "")
                (owner or self._add(id, call_source(call.tool, spelled))).calls.append(call)
            case e.StatementEnded(id, status) | e.CallEnded(id, status) if id in self._statements:
                self._statements[id].status = status
        if isinstance(event, e.CallEnded) and event.status == "done" and event.id in self._calls:
            with suppress(ValueError, RecursionError):
                self._calls[event.id].result = json.loads(event.result)

    def _add(self, id: str, source: str) -> PastStatement:
        self._statements[id] = statement = PastStatement(source, self._step)
        self.run.statements.append(statement)
        return statement


def call_source(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"
