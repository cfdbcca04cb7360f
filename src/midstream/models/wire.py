"""What the wire formats share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from midstream.messages import Call, Image, Message, Part, Reasoning, Text, Usage
from midstream.models.calls import Calls
from midstream.models.leaks import Leaks
from midstream.models.protocol import Delta, Request, Truncated
from midstream.models.providers import Dialect
from midstream.stop_reasons import why_cut_short

Json = dict[str, Any]
_LONGEST_DETAIL = 500


@dataclass(frozen=True)
class Target:
    """Where a request goes, for the differences between servers of one format."""

    prefix: str
    dialect: Dialect


class Wire(ABC):
    """One exchange: a request body out, and then events in and deltas out."""

    path: ClassVar[str]

    def __init__(self, request: Request, target: Target, starts_in_think: bool) -> None:
        self.request, self.target = request, target
        self.calls = Calls(request)
        self.leaks = Leaks(request.tools, self.calls, starts_in_think)
        self.truncated: Truncated | None = None
        self.whole = False
        """Whether the body may end here."""
        self.over = False
        """Whether the last event has come."""
        self.usage: Usage | None = None
        self.cache_written = 0
        self.paused = False
        """Whether the server wants the reply so far sent back, to go on with it."""

    @abstractmethod
    def body(self) -> Json: ...

    @abstractmethod
    def read(self, event: Json) -> Iterator[Delta]: ...

    def resumed(self) -> "Wire":
        """The exchange that goes on from a paused one."""
        raise NotImplementedError

    def stop(self, reason: str, explanation: str = "") -> None:
        """The provider has said why the reply ended."""
        self.whole = True
        if cause := why_cut_short(reason):
            detail = explanation or ("" if cause == "length" else str(reason))
            self.truncated = self.truncated or Truncated(cause, detail[:_LONGEST_DETAIL])

    def finish(self) -> Iterator[Delta]:
        yield from self.leaks.finish(whole=not self.truncated)
        yield from [self.truncated] if self.truncated else self.calls.settle()


def turns(messages: tuple[Message, ...]) -> Iterator[Message]:
    """History as every provider takes it: roles alternate, and nothing is empty."""
    merged: list[Message] = []
    for message in map(_sendable, messages):
        if merged and merged[-1].role == message.role:
            merged[-1] = Message(message.role, merged[-1].parts + message.parts)
        elif message.parts or message.role == "user":
            merged.append(message)
    return (turn if turn.parts else Message(turn.role, (Text("(empty)"),)) for turn in merged)


def _sendable(message: Message) -> Message:
    """This runs over all of the history at each step, so the usual message passes as it is."""
    if len(message.parts) == 1 and type(only := message.parts[0]) is Text and only.text.strip():
        return message
    parts = [part for part in message.parts if not isinstance(part, Text) or part.text.strip()]
    if message.role == "assistant":
        # No provider takes an image from the assistant, or reasoning that leads to nothing.
        parts = [Text("(an image)") if isinstance(part, Image) else part for part in parts]
        if not any(isinstance(part, Text | Call) for part in parts):
            parts = []
    return Message(message.role, tuple(parts))


def without_last_reasoning(parts: tuple[Part, ...]) -> tuple[Part, ...]:
    while isinstance(parts[-1], Reasoning):
        parts = parts[:-1]
    return parts


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"
