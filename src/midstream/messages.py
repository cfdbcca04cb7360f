"""History, in a form that belongs to no provider."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    extra: dict[str, Any] = field(default_factory=dict)
    """What a wire format must see again with this part, under that format's name."""
    type: Literal["text"] = field(default="text", repr=False)


@dataclass(frozen=True, slots=True)
class Image:
    media_type: str
    data: str = field(repr=False)
    """Base64."""
    type: Literal["image"] = field(default="image", repr=False)


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A finished reasoning block. Its signature or ciphertext is in `extra`."""

    text: str
    extra: dict[str, Any] = field(default_factory=dict)
    type: Literal["reasoning"] = field(default="reasoning", repr=False)


@dataclass(frozen=True, slots=True)
class Call:
    """A native tool call, always with whole arguments and a name that providers accept."""

    id: str
    name: str
    arguments: dict[str, Any]
    extra: dict[str, Any] = field(default_factory=dict)
    type: Literal["call"] = field(default="call", repr=False)


@dataclass(frozen=True, slots=True)
class CallResult:
    call_id: str
    text: str
    images: tuple[Image, ...] = ()
    failed: bool = False
    type: Literal["call_result"] = field(default="call_result", repr=False)


Part = Text | Image | Reasoning | Call | CallResult


@dataclass(frozen=True, slots=True)
class Message:
    """One turn. A user turn opens with a result for each call of the assistant turn before it.

    Two user turns may follow each other, as history is only ever appended to.
    """

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        """The text parts and call results, joined."""
        return "\n".join(part.text for part in self.parts if isinstance(part, Text | CallResult))

    def to_dict(self) -> dict[str, Any]:
        """The message as JSON values. `history=` takes it back."""
        parts = [asdict(part) for part in self.parts]
        for part in parts:
            if "images" in part:
                part["images"] = list(part["images"])
        return {"role": self.role, "parts": parts}


@dataclass(frozen=True, slots=True)
class ToolSpec:
    """A tool as offered to a provider."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    """All input, cached or not."""
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that was read from a cache."""
    cost: float | None = None
    """US dollars, or `None` where no price is known."""
    estimated: bool = False
    """True if any part is our estimate, as after a cut, when providers send no count."""

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            sum(costs) if costs else None,
            self.estimated or other.estimated,
        )
