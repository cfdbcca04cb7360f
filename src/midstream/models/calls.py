"""Fragments of native calls in, whole calls out, one at a time."""

import json
import secrets
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from midstream.messages import Call
from midstream.models.protocol import CallClosed, CallGrew, CallOpened, Delta, Request


class CallIds:
    """Keeps a server's id where it is new to the conversation, and mints one otherwise."""

    def __init__(self, request: Request) -> None:
        parts = (part for message in request.messages for part in message.parts)
        self._taken = {part.id for part in parts if isinstance(part, Call)}

    def claim(self, wanted: str) -> str:
        if not wanted or wanted in self._taken:
            wanted = f"call_{secrets.token_hex(8)}"
        self._taken.add(wanted)
        return wanted


@dataclass(slots=True)
class PartialCall:
    id: str
    name: str
    extra: dict[str, Any] = field(default_factory=dict)
    fragments: list[str] = field(default_factory=list)
    size: int = 0
    restated_at: int | None = None
    """The first fragment that may restate the earlier ones. From there on, none is streamed."""
    streamed: int | None = None
    """How many fragments went out. `None` until the call is opened."""
    stated: str = ""
    """The whole arguments, where the format repeats them."""

    def conclude(self, arguments: str) -> None:
        if not self.size:
            self.add(arguments)
        self.stated = arguments

    def add(self, text: str) -> None:
        if not text:
            return
        may_restate = self.restated_at is None and 0 < self.size <= len(text)
        if may_restate and text.startswith("".join(self.fragments)):
            self.restated_at = len(self.fragments)
        self.fragments.append(text)
        self.size += len(text)

    @property
    def arguments(self) -> str:
        if self.stated:
            return self.stated
        joined = "".join(self.fragments)
        if self.restated_at is not None and not _is_object(joined):
            return self.fragments[-1] if _is_object(self.fragments[-1]) else joined
        # Some servers open every call with `{}`, and then send the real arguments.
        return joined[2:] if self.fragments[:1] == ["{}"] and joined[2:].strip() else joined

    @property
    def whole(self) -> bool:
        return _is_object(self.arguments)


def _is_object(text: str) -> bool:
    try:
        return text.rstrip().endswith("}") and isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False


class Calls:
    """The calls of one reply. Later ones wait while the first may still grow."""

    def __init__(self, request: Request) -> None:
        self._ids = CallIds(request)
        self._waiting: deque[PartialCall] = deque()

    def begin(self, id: str, name: str) -> PartialCall:
        self._waiting.append(call := PartialCall(id, name))
        return call

    def advance(self) -> Iterator[Delta]:
        """What can be said now that calls have begun or grown."""
        while len(self._waiting) > 1 and self._waiting[0].name and self._waiting[0].whole:
            yield from self._close()
        if self._waiting and self._waiting[0].name:
            yield from self._stream(self._waiting[0])

    def settle(self) -> Iterator[Delta]:
        """Close every call: the reply has moved on, or has ended normally."""
        while self._waiting:
            yield from self._close()

    def _stream(self, call: PartialCall) -> Iterator[Delta]:
        if call.streamed is None:
            call.streamed = 0
            yield CallOpened(self._ids.claim(call.id), call.name, dict(call.extra))
        if fresh := call.fragments[call.streamed : call.restated_at]:
            call.streamed += len(fresh)
            yield CallGrew("".join(fresh))

    def _close(self) -> Iterator[Delta]:
        call = self._waiting.popleft()
        yield from self._stream(call)
        arguments = call.arguments if call.arguments.strip() else "{}"
        streamed = "".join(call.fragments[: call.streamed])
        if arguments != streamed and arguments.startswith(streamed):
            yield CallGrew(arguments[len(streamed) :])
        yield CallClosed(arguments, call.extra)
