"""What the loop asks of a model."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from midstream.errors import MidstreamError
from midstream.events import Notice
from midstream.messages import Image, Message, Reasoning, Text, ToolSpec, Usage

COMMENTARY = "commentary"
"""The key in a `Text`'s `extra` that marks it as a remark on the way, and no part of the answer."""


Decode = Callable[[str, str | None, int | None], AsyncGenerator[str, None]]
"""Goes on from the start of a reply, held to a grammar in llguidance's Lark syntax, if given.

Given a seed, it samples, even if it is otherwise greedy.
"""
Guide = Callable[[Decode], AsyncGenerator[str, None]]
"""Writes a reply through a decoder, which it may take back and narrow."""


@dataclass(frozen=True, slots=True)
class Request:
    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    """Empty under the `fence` protocol."""
    max_tokens: int | None = None
    guide: Guide | None = field(default=None, repr=False, compare=False)
    """Only for a model that sets `takes_guide`, which may still ignore it."""
    may_store: bool = field(default=False, repr=False, compare=False)
    """Whether a cache of the system prompt may be kept on disk."""


@dataclass(frozen=True, slots=True)
class Thinking:
    """More reasoning, to be shown. Only a finished `Reasoning` part goes into history."""

    text: str


@dataclass(frozen=True, slots=True)
class CallOpened:
    """A native call began. Calls come one at a time, each closed before the next opens."""

    id: str
    """Never empty, and unique in the conversation."""
    name: str
    """As the model wrote it."""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class CallGrew:
    """More of the open call's arguments, as JSON text."""

    text: str


@dataclass(frozen=True, slots=True)
class CallClosed:
    """The open call is over: the next has begun, or the reply has ended normally."""

    arguments: str
    """All of them, as text. It may be broken, and it outranks the fragments."""
    extra: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Truncated:
    """The reply did not end normally, so its last statement or call may be unfinished.

    `length`: it reached the limit on output tokens. `filter`: the model refused, or a content
    filter stopped it. `other`: the provider gave a stop reason that is not known to be normal.
    """

    reason: Literal["length", "filter", "other"] = "length"
    detail: str = ""
    """The provider's explanation or, failing that, its own name for the reason."""


Delta = (
    str  # more reply text
    | Text  # more reply text, with `extra` for the part that it belongs to
    | Thinking
    | Reasoning
    | Image
    | CallOpened
    | CallGrew
    | CallClosed
    | Truncated
    | Usage  # the count so far, replacing any earlier one; `estimated` until it is final
    | Notice
)


class ModelError(MidstreamError):
    """A request failed.

    `transient`: asking again may work, as after a dropped stream. `overflow`: the history does
    not fit the context window. `fatal`: a person must fix it.
    """

    def __init__(
        self,
        message: str,
        kind: Literal["transient", "overflow", "fatal"] = "fatal",
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.retry_after = retry_after
        """Set if the provider is busy: the seconds that it asked us to wait, or else 0."""


class ToolsRefused(ModelError):
    """The server does not accept tool definitions, so only the `fence` protocol can work."""


@runtime_checkable
class Model(Protocol):
    """Anything that streams a reply.

    Optional attributes: `name`; `protocol`, the default of `"fence"` or `"native"`;
    `starts_in_think`, if its template opens the reasoning; `context_tokens`; `max_retries`;
    `size`, `"small"` or `"large"`, which picks its prompt; `hosted`, if it may bill tokens that it
    does not show; `tools`, which the agent gets unless it has one of that name;
    `price(usage)`, in dollars or `None`; and `async aclose()`, which frees what the running event
    loop holds and leaves the model usable.
    """

    def stream(self, request: Request) -> AsyncIterator[Delta]:
        """Yield the reply, as an async generator.

        Returning means that the reply ended normally, unless `Truncated` was yielded. A stream
        that drops raises `ModelError`. Being closed or cancelled must stop the generation.
        """
        ...
