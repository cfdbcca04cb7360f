"""A model that gives a logged run's replies again, for a regression test with no network."""

import json
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.events import Event, MessageAdded, TaskStarted
from midstream.messages import Call, Message, Text
from midstream.models.protocol import Delta, ModelError, Request
from midstream.models.scripted import ScriptedModel


class ReplayModel:
    """Gives each task, and each role's task, the replies that it got then. Tools run afresh.

    Args:
        run: A file from `midstream log export --format jsonl`, or a conversation's id.
        store: Where that id is logged. By default, the usual store.
    """

    name = "replay"

    def __init__(self, run: str | os.PathLike[str], *, store: str | None = None) -> None:
        self.protocol = "fence"
        self.requests: list[Request] = []
        self._replies: dict[str, deque[Message]] = {}
        tasks: dict[str | None, str] = {}
        for event in _events(run, store):
            match event:
                case TaskStarted(task) if task:
                    tasks[event.parent] = task.strip()
                case MessageAdded(Message("assistant", parts) as reply) if event.parent in tasks:
                    self._replies.setdefault(tasks[event.parent], deque()).append(reply)
                    if any(isinstance(part, Call) for part in parts):
                        self.protocol = "native"

    @property
    def unused(self) -> int:
        """How many recorded replies have not been asked for."""
        return sum(map(len, self._replies.values()))

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        self.requests.append(request)
        steps = [
            part.text if isinstance(part, Text) else ScriptedModel.call(part.name, **part.arguments)
            for part in self._next_reply(request).parts
            if isinstance(part, Text | Call)
        ]
        async for delta in ScriptedModel(steps).stream(request):
            yield delta

    def _next_reply(self, request: Request) -> Message:
        for message in reversed(request.messages):
            asked = [task for task, left in self._replies.items() if left and task in message.text]
            if asked and message.role == "user":
                return self._replies[max(asked, key=len)].popleft()
        raise ModelError(
            "This run has left the recorded one, which has no reply to: "
            f"{request.messages[-1].text[-500:]!r}"
        )


def _events(run: str | os.PathLike[str], store: str | None) -> Iterable[Event]:
    from midstream.store.log import Log

    if isinstance(run, str) and not (run.lower().endswith(".jsonl") or os.path.isfile(run)):
        return [event for _, event in Log(store).events(run)]
    try:
        lines = filter(bytes.strip, Path(run).read_bytes().splitlines())
        rows = [json.loads(line) for line in lines]
        return [Event.from_dict({k: v for k, v in row.items() if k != "sequence"}) for row in rows]
    except (OSError, ValueError, KeyError, AttributeError) as error:
        raise MidstreamError(
            f"{run} is not a conversation exported as JSON Lines: {error}"
        ) from None
