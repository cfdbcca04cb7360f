"""How a task came out."""

from dataclasses import dataclass
from typing import Any

from midstream.environment import Outcome
from midstream.events import Status
from midstream.messages import Usage


@dataclass(frozen=True)
class Result:
    answer: Any
    """The reply's text or the value of `final_answer`, as the type `output` if one is set."""
    status: Status
    usage: Usage
    """Of the whole task, its roles included."""
    detail: str = ""
    """Why the task ended, unless it was answered."""
    conversation: str = ""
    """The id to resume it by."""
    outcome: Outcome | None = None
    """The environment's verdict, unless there is no environment or the task was cut."""
