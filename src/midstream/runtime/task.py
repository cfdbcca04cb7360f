"""One task while it runs: the handle by which it is corrected or stopped."""

from collections.abc import Mapping, Sequence
from typing import Any

from midstream.cancellation import CancelToken
from midstream.environment import Outcome
from midstream.errors import MidstreamError
from midstream.events import Status, TaskEnded
from midstream.limits import Limits
from midstream.live import as_json
from midstream.messages import Image
from midstream.runtime.budget import Budget
from midstream.runtime.result import TaskStop
from midstream.runtime.step import Step
from midstream.text import describe


class Task:
    """One message and the work on it. Its token holds the reason why it ends."""

    def __init__(
        self, text: str, images: Sequence[Image], limits: Limits, caller: "Task | None" = None
    ) -> None:
        self.text, self.images = text, images
        self.variables: Mapping[str, Any] = {}
        """Data that comes with it, by name."""
        self.token = CancelToken[TaskStop]()
        self.budget: Budget = Budget(
            limits, lambda why: self.stop("limit", why), caller.budget if caller else None
        )
        self.started = False
        """Whether its `TaskStarted` has been emitted, so that a `TaskEnded` must follow."""
        self.sequence = 0
        """The log's number for that event."""
        self.step: Step | None = None
        self.notes: list[str] = []
        """What a person has said since the last request."""
        self.outcome: Outcome | None = None
        self.fault: Exception | None = None
        """An exception that the loop did not expect. It is raised to whoever sent the task."""

    @property
    def ending(self) -> TaskStop:
        return self.token.reason or TaskStop("cut", "It was cancelled.")

    def stop(self, status: Status, detail: str = "", answer: Any = None) -> None:
        """End the task, now. The first reason stands."""
        self.token.cancel(TaskStop(status, detail, answer))

    def fail(self, error: BaseException, detail: str = "") -> None:
        """A fault outranks any earlier reason, even an answer."""
        detail = detail or (str(error) if isinstance(error, MidstreamError) else describe(error))
        stop = TaskStop("failed", detail, cause=error)
        self.token.cancel(stop)
        if self.ending.status != "failed":
            self.token.reason = stop

    def correct(self, note: str) -> None:
        """Cut the reply, and go on with a person's note."""
        self.notes.append(note)
        if self.step:
            self.step.cut("person")

    def ended_event(self) -> TaskEnded:
        try:
            answer = as_json(self.ending.answer)
        except Exception as error:
            self.fail(error, f"The answer cannot be written as JSON. {describe(error)}")
            answer = None
        return TaskEnded(self.ending.status, answer, self.budget.usage, self.ending.detail)
