"""Everything that happens in a conversation. The terminal, server, editor and log all read this."""

import re
import time as clock
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Literal, dataclass_transform

from midstream.messages import Image, Message, Usage

if TYPE_CHECKING:
    from pydantic import TypeAdapter

Status = Literal["answered", "cut", "limit", "failed", "waiting"]
"""How a task ended: with an answer, cut by a person, at a limit, on a fault, or to wait for an
approval that a later run gives."""

Ending = Literal[
    "finished",
    "output",
    "answer",
    "error",
    "refused",
    "person",
    "limit",
    "dropped",
    "stopped",
    "waiting",
]
"""Why a reply ended. All but `finished`, `dropped` and a token `limit` are our cuts. `stopped`
means that the program ended the task, as on a fault or a shutdown."""

_KINDS: dict[str, type["Event"]] = {}


@dataclass(frozen=True, kw_only=True)
class Event:
    type: ClassVar[str]
    """The class name in snake case, as it appears in JSON."""
    roles: tuple[str, ...] = ()
    """The chain of roles that this comes from, outermost first. Empty for the agent itself."""
    parent: str | None = None
    """The id of the call that started the innermost role."""
    time: float = field(default_factory=clock.time)

    def to_dict(self) -> dict[str, Any]:
        """The event as JSON values."""
        return {"type": self.type, **_plain(self)}

    @staticmethod
    def from_dict(data: dict[str, Any]) -> "Event":
        return _adapter(data["type"]).validate_python(data)


def _plain(value: Any) -> Any:
    if names := _field_names(value.__class__):
        return {name: _plain(getattr(value, name)) for name in names}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


@cache
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(each.name for each in fields(kind)) if is_dataclass(kind) else ()


@cache
def _adapter(kind: str) -> "TypeAdapter[Event]":
    from pydantic import TypeAdapter

    return TypeAdapter(_KINDS[kind])


@dataclass_transform(frozen_default=True)
def _event(cls: Any) -> Any:
    cls.type = re.sub(r"(?<=.)(?=[A-Z])", "_", cls.__name__).lower()
    _KINDS[cls.type] = dataclass(frozen=True)(cls)
    return cls


@_event
class TaskStarted(Event):
    """A person, or a role's caller, sent a message."""

    task: str
    model: str
    base_url: str = ""
    """The model's address, if one was given."""


@_event
class Steered(Event):
    """A person's note or correction was passed to the model, in the middle of a task."""

    text: str


@_event
class TaskEnded(Event):
    """The last event of a task. `detail` says why, unless it was answered."""

    status: Status
    answer: Any
    usage: Usage
    detail: str = ""


@_event
class TaskMarked(Event):
    """A person said whether the task before this was done well. A later mark outranks it."""

    good: bool


@_event
class SystemPromptSet(Event):
    """The system prompt that the following requests carry."""

    text: str


@_event
class StepStarted(Event):
    """A request went to the model."""

    number: int


@_event
class ReplyEnded(Event):
    """The model's stream ended or was closed. Statements may still be running."""


@_event
class StepEnded(Event):
    """The reply, and all that it set off, is over. `usage` is this one reply's."""

    number: int
    ending: Ending
    usage: Usage


@_event
class TextWritten(Event):
    """More of the reply's Markdown, outside the blocks that run."""

    text: str


@_event
class ReasoningWritten(Event):
    """More of the model's reasoning."""

    text: str


@_event
class AnswerWritten(Event):
    """More of the JSON arguments of a native `final_answer` call. They are not validated yet."""

    text: str


@_event
class BlockStarted(Event):
    """The model began a block that runs: `python`, `shell`, `javascript` or `typescript`."""

    block: str
    language: str


@_event
class CodeWritten(Event):
    """More of a block's code. What no `StatementQueued` comes to cover never runs."""

    block: str
    text: str


@_event
class StatementQueued(Event):
    """A statement is whole and waits its turn. `line` is its first in the block, from 1."""

    id: str
    block: str
    line: int
    source: str


@_event
class StatementStarted(Event):
    """The kernel began a statement."""

    id: str


@_event
class StatementEnded(Event):
    """Every queued statement ends once. A skipped one never started."""

    id: str
    status: Literal["done", "failed", "interrupted", "skipped"]
    error: str = ""


@_event
class OutputWritten(Event):
    """A statement, or a process that it started, printed or showed something."""

    statement: str
    text: str


@_event
class ImageShown(Event):
    """A statement drew a figure, saved at `path` in the workspace, or a call returned an image."""

    origin: str
    """The id of the statement or call."""
    image: Image
    path: str | None = None


@_event
class TableShown(Event):
    """The first rows of a table that a statement showed, or that is about to be the answer."""

    origin: str
    """The id of the statement, or empty for the answer."""
    columns: tuple[str, ...]
    rows: tuple[tuple[str | None, ...], ...]
    total: int
    """How many rows the whole table has."""
    printed: str = ""
    """The same table as it stands in the statement's output, so that a display can show it once."""


@_event
class CallStarted(Event):
    """A tool is about to run. `statement` is `None` for a direct native call."""

    id: str
    tool: str
    arguments: dict[str, Any]
    read_only: bool
    statement: str | None = None


@_event
class CallProgressed(Event):
    """A running tool reported how far it has got."""

    id: str
    progress: float
    total: float | None = None
    message: str = ""


@_event
class CallDetached(Event):
    """A sync tool was running at a cut, and cannot be stopped. Its `CallEnded` comes later."""

    id: str


@_event
class CallEnded(Event):
    """A call returned, raised or was cancelled. `result` is JSON, or else the error.

    Whether a cancelled call took effect is unknown.
    """

    id: str
    status: Literal["done", "failed", "cancelled"]
    result: str


@_event
class CallRepaired(Event):
    """A broken call had one meaning, and was repaired."""

    tool: str
    kind: str
    detail: str


@_event
class CallRefused(Event):
    """A native call was broken beyond repair, or an edit could not be made. Nothing ran."""

    tool: str
    cause: str
    detail: str


@_event
class ApprovalRequested(Event):
    """A call waits for a person's yes or no."""

    id: str
    tool: str
    arguments: dict[str, Any]
    """As the tool would get them: validated, and with their defaults."""
    written: dict[str, Any] | None = None
    """The arguments as the model wrote them, if that differs."""


@_event
class ApprovalAnswered(Event):
    """The answer to the request with this id."""

    id: str
    approved: bool
    note: str = ""
    cancelled: bool = False
    """Nobody answered: the request was withdrawn, as at a cut. The call was not made."""


@_event
class AccessGranted(Event):
    """The sandbox may reach one more thing. A resume offers it again, and does not grant it."""

    kind: str
    """`domain`, `read`, `write`, `package` or `port`."""
    target: str


@_event
class FileEdited(Event):
    """An edit was applied. `diff` is in unified format."""

    path: str
    diff: str


@_event
class PlanUpdated(Event):
    """A planner set out its steps, of which the first `done` are finished."""

    steps: tuple[str, ...]
    done: int


@_event
class Observed(Event):
    """The model was shown its environment."""

    text: str
    images: tuple[Image, ...] = ()


@_event
class Scored(Event):
    """The environment judged the episode, as the task ended."""

    environment: str
    success: bool | None
    metrics: dict[str, float]


@_event
class MessageAdded(Event):
    """History grew by one message."""

    message: Message


@_event
class HistoryCompacted(Event):
    """History was replaced by these messages, to fit the context window."""

    messages: tuple[Message, ...]
    usage: Usage = field(default_factory=Usage)
    """What writing the summary took."""


@_event
class Rewound(Event):
    """The conversation went back to before a task: its history, variables and files."""

    to: int
    """The log's number for that task's `TaskStarted`."""
    task: str
    messages: tuple[Message, ...]
    """The history from now on."""
    detail: str = ""
    """What was not taken back, such as tool calls."""


@_event
class Notice(Event):
    """Something that the person should know, such as a retry or a download."""

    text: str
    level: Literal["info", "warning"] = "info"
