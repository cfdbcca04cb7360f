"""One agent's prompt and messages. They are only appended to, so that caches stay valid."""

import json
from collections.abc import Callable, Iterable, Sequence

from midstream.events import Event, HistoryCompacted, MessageAdded, SystemPromptSet
from midstream.messages import Call, CallResult, Image, Message, Part, Text, ToolSpec, Usage
from midstream.models.protocol import Request
from midstream.text import CHARS_PER_TOKEN

_IMAGE_TOKENS = 1_000


class History:
    """What one agent's next request will carry. Each change to it is an event."""

    def __init__(self, emit: Callable[[Event], None], messages: Sequence[Message] = ()) -> None:
        self.messages = list(messages)
        self._system, self._emit = "", emit
        self._tools: tuple[ToolSpec, ...] = ()
        self.prompt_tokens = 0
        self.tokens = _tokens(messages)
        """An estimate of the next request's size."""
        self.skills: set[str] = set()
        """The names of those that the messages hold."""
        self.compactions = 0

    def set_prompt(self, system: str, tools: tuple[ToolSpec, ...]) -> None:
        if system != self._system:
            self._emit(SystemPromptSet(system))
        self._system, self._tools = system, tools
        specs = json.dumps([(tool.name, tool.description, tool.parameters) for tool in tools])
        size = (len(system) + len(specs)) // CHARS_PER_TOKEN
        self.tokens += size - self.prompt_tokens
        self.prompt_tokens = size

    def request(self, max_tokens: int | None, *, may_store: bool = False) -> Request:
        return Request(self._system, tuple(self.messages), self._tools, max_tokens, None, may_store)

    def add(self, *messages: Message) -> None:
        self.messages += messages
        self.tokens += _tokens(messages)
        for message in messages:
            self._emit(MessageAdded(message))

    def tell(self, text: str, images: Sequence[Image] = ()) -> None:
        self.add(Message("user", (Text(text), *images)))

    def go_back(self, messages: Sequence[Message]) -> None:
        """The caller emits the event."""
        self.messages = list(messages)
        self.skills.clear()
        self.compactions += 1
        self.tokens = self.prompt_tokens + _tokens(self.messages)

    def replace(self, summary: Message, usage: Usage) -> None:
        self.go_back([summary])
        self._emit(HistoryCompacted((summary,), usage))


def _tokens(messages: Iterable[Message]) -> int:
    return sum(4 + sum(map(_part_tokens, message.parts)) for message in messages)


def _part_tokens(part: Part) -> int:
    if isinstance(part, Image):
        return _IMAGE_TOKENS
    text = part.name + json.dumps(part.arguments) if isinstance(part, Call) else part.text
    images = len(part.images) if isinstance(part, CallResult) else 0
    # Counting bytes makes up for other scripts, whose characters take more tokens.
    return len(text.encode(errors="replace")) // CHARS_PER_TOKEN + images * _IMAGE_TOKENS
