"""What a server has refused, so that the request can be sent again without it."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from midstream.messages import CallResult, Image, Message, Part, Reasoning, Text
from midstream.models.failures import ImagesRefused, StaleReasoning
from midstream.models.images import NO_IMAGE
from midstream.models.protocol import ModelError, Request
from midstream.models.providers import Dialect

# By what a server's complaint mentions: the setting of the dialect that meets it.
_COMPLAINTS: dict[str, tuple[str, Any]] = {
    r"eager_input_streaming": ("eager_input", False),
    r"stream_options": ("asks_for_usage", False),
    r"max_completion_tokens['\"`]? instead": ("limit_field", "max_completion_tokens"),
    r"reasoning_content.{0,60}(must be|missing)|[Mm]issing.{0,9}reasoning_content": (
        "always_reasoning",
        True,
    ),
}


class Refusals:
    """Images and reasoning are remembered by their content, so other conversations keep theirs."""

    def __init__(self) -> None:
        self._dialect: dict[str, Any] = {}
        self._seals: set[int] = set()
        self._images: set[int] = set()

    def dialect(self, usual: Dialect) -> Dialect:
        return replace(usual, **self._dialect) if self._dialect else usual

    def sendable(self, request: Request) -> Request:
        if not (self._seals or self._images):
            return request
        return replace(request, messages=tuple(map(self._sendable, request.messages)))

    def hides_a_new_image(self, request: Request) -> bool:
        return bool(self._images and self._images & _images(request.messages[-1:]))

    def learn(self, error: ModelError, sent: Request, dialect: Dialect) -> str | None:
        """What the person should hear, if anything. `None` if the request cannot be repaired."""
        for pattern, (name, value) in _COMPLAINTS.items():
            if getattr(dialect, name) != value and re.search(pattern, str(error)):
                self._dialect[name] = value
                return ""
        parts = (part for message in sent.messages for part in message.parts)
        if isinstance(error, StaleReasoning) and (seals := {*filter(None, map(_seal, parts))}):
            self._seals |= seals
            return "refused its earlier reasoning. Going on without it."
        if isinstance(error, ImagesRefused):
            replies = [at for at, each in enumerate(sent.messages) if each.role == "assistant"]
            newest = sent.messages[max(replies, default=-1) + 1 :]
            if images := _images(newest) or _images(sent.messages):
                self._images |= images
                return "refused an image. Going on without it."
        return None

    def _sendable(self, message: Message) -> Message:
        parts = (self._without_images(p) for p in message.parts if _seal(p) not in self._seals)
        return Message(message.role, tuple(parts))

    def _without_images(self, part: Part) -> Part:
        if isinstance(part, CallResult):
            kept = tuple(each for each in part.images if hash(each.data) not in self._images)
            notes = [NO_IMAGE] * (len(part.images) - len(kept))
            return replace(part, text="\n".join([part.text, *notes]), images=kept)
        is_refused = isinstance(part, Image) and hash(part.data) in self._images
        return Text(NO_IMAGE) if is_refused else part


def _seal(part: Part) -> int | None:
    is_sealed = isinstance(part, Reasoning) and part.extra
    return hash(json.dumps(part.extra, sort_keys=True)) if is_sealed else None  # type: ignore[union-attr]


def _images(messages: Iterable[Message]) -> set[int]:
    parts = [part for message in messages if message.role == "user" for part in message.parts]
    returned = (image for part in parts if isinstance(part, CallResult) for image in part.images)
    return {hash(each.data) for each in (*parts, *returned) if isinstance(each, Image)}
