"""How a task came out."""

from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from midstream.environment import Outcome
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Status
from midstream.messages import Image, Message, Usage

if TYPE_CHECKING:
    import typing_extensions

    Output = typing_extensions.TypeVar("Output", default=Any, covariant=True)
else:
    Output = TypeVar("Output", covariant=True)


@dataclass(frozen=True)
class Result(Generic[Output]):
    """What one task gave, however it ended."""

    answer: Output
    """The reply's text or the value of `final_answer`, as the type `output` if one is set.

    Look at `status` first: a task that was not answered has `None` here, or its unfinished text.
    """
    status: Status
    usage: Usage
    """Of the whole task, its roles included."""
    detail: str = ""
    """Why the task ended, unless it was answered."""
    conversation: str = ""
    """The id to resume it by."""
    outcome: Outcome | None = None
    """The environment's verdict, unless there is no environment or the task was cut."""
    _: KW_ONLY
    history: tuple[Message, ...] = field(default=(), repr=False, compare=False)
    """The conversation so far. Pass it as `history=` to go on without the log."""
    images: tuple[Image, ...] = field(default=(), repr=False)
    """The figures that the task drew, and the images that its tools returned."""
    files: tuple[Path, ...] = ()
    """The workspace's files that the task made or changed. They are found only with the log on."""
    pending: tuple[ApprovalRequested, ...] = ()
    """The calls that a `waiting` task needs an answer to. Give those as `approvals=`."""


class TaskFailed(MidstreamError):
    """Raised by `Agent.run` for a task that failed. `__cause__` is the exception behind it, if any.

    Attributes:
        result: The task's usage, history and conversation id.
    """

    def __init__(self, result: Result[Any]) -> None:
        super().__init__(result.detail)
        self.result = result

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.result,)


@dataclass(frozen=True)
class TaskStop:
    """Why a task ends. A task's cancel token holds the first of these that it is given."""

    status: Status
    detail: str = ""
    answer: Any = None
    cause: BaseException | None = None
