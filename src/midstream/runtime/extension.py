"""The points at which something outside the core, such as an environment, joins the loop."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from midstream.environment import Choice, Outcome
from midstream.runtime.context import StepContext
from midstream.runtime.history import History
from midstream.runtime.result import TaskStop
from midstream.tools.executor import CallRecord
from midstream.tools.tool import Tool


class Extension:
    """Hooks into one agent's loop. This base class changes nothing."""

    tools: Sequence[Tool] = ()
    """Always listed in the prompt."""
    instructions: str | None = None
    """If not `None`, the prompt is the one for acting, followed by this."""
    topic = ""
    """The name that skills for this setting are filed under."""

    choices: Callable[[], Awaitable[Sequence[Choice]]] | None = None
    """Gives the actions that can be taken now, if they are all known."""

    async def prepare(self) -> None:
        """Called before `tools` is read, and before each task."""

    def before_task(self, task: str, history: History) -> str:
        """Returns the task as the model is to read it."""
        return task

    async def before_step(self, history: History, context: StepContext) -> None:
        """May add to the history."""

    async def around_call(self, call: CallRecord, proceed: Callable[[], Awaitable[Any]]) -> Any:
        return await proceed()

    async def after_step(self, history: History, context: StepContext) -> TaskStop | None:
        """May end the task."""
        return None

    def as_code(self, reply: str) -> str | None:
        """The Python that a reply without an action stands for, if any."""
        return None

    async def after_task(self, stop: TaskStop, context: StepContext) -> Outcome | None:
        return None
