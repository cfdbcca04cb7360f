"""What the status line reports: tokens, cost, time, and what is going on."""

import time

from midstream import events as e
from midstream.messages import Usage
from midstream.text import CHARS_PER_TOKEN

_ACTIVITIES = {
    e.TaskStarted: "starting",
    e.StepStarted: "waiting for the model",
    e.ReasoningWritten: "thinking",
    e.TextWritten: "writing",
    e.CodeWritten: "writing",
    e.ReplyEnded: "running",
}


class Meter:
    def __init__(self) -> None:
        self.activity = ""
        """Empty between tasks."""
        self._earlier = self._task = Usage()
        self._chars = 0
        """Characters of the reply in progress, which the provider has not counted yet."""
        self._began = self._latest = 0.0

    @property
    def usage(self) -> Usage:
        """The whole conversation's usage."""
        coming = Usage(output_tokens=self._chars // CHARS_PER_TOKEN, estimated=self._chars > 0)
        return self._earlier + self._task + coming

    @property
    def seconds(self) -> float:
        """How long the running task has taken, or else the last one."""
        return (time.time() if self.activity else self._latest) - self._began

    def count(self, event: e.Event) -> None:
        self.activity = _ACTIVITIES.get(type(event), self.activity)
        if self.activity:
            self._latest = event.time
        match event:
            case e.TaskStarted() if not event.roles:
                self._began = event.time
            case e.TextWritten(text) | e.ReasoningWritten(text) | e.CodeWritten(_, text):
                self._chars += len(text)
            case e.StepEnded(usage=usage):
                self._task, self._chars = self._task + usage, 0
            case e.TaskEnded(usage=usage) if not event.roles:
                if usage.input_tokens:  # it has the cost of summaries too, unless it was killed
                    self._task = usage
                self.stop()

    def stop(self) -> None:
        self._earlier, self._task = self._earlier + self._task, Usage()
        self.activity, self._chars = "", 0
