"""What an editor shows as one tool call: a statement, a direct call or an edit."""

import os
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from acp import schema

from midstream.apps.acp.markdown import fenced
from midstream.apps.printable import printable
from midstream.messages import Image
from midstream.text import clip

Status = Literal["pending", "in_progress", "completed", "failed"]

_TITLE_CHARS = 120
_DRAFT_CHARS = 8_000
_OUTPUT_END_CHARS = 8_000
_CALLS_SHOWN = 8
_IMAGES_SHOWN = 4


@dataclass(eq=False)
class Card:
    roles: tuple[str, ...]
    kind: Literal["execute", "read", "edit", "other"]
    title: str = ""
    status: Status = "pending"
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    code: str = ""
    whole: bool = False
    """Until then the code is sent again as it grows, and so is clipped."""
    language: str = "text"
    note: str = ""
    """An error, a call's result, or how far it has got."""
    calls: deque[str] = field(default_factory=lambda: deque(maxlen=_CALLS_SHOWN))
    images: deque[Image] = field(default_factory=lambda: deque(maxlen=_IMAGES_SHOWN))
    diffs: list[schema.FileEditToolCallContent] = field(default_factory=list)
    location: schema.ToolCallLocation | None = None
    _head: str = ""
    _tail: str = ""
    _left_out: int = 0
    _sent: dict[str, Any] | None = None

    def write(self, text: str) -> None:
        """Each update replaces the content, so only the two ends of long output are kept."""
        room = _OUTPUT_END_CHARS - len(self._head)
        self._head += text[:room]
        tail = self._tail + text[room:]
        self._tail = tail[-_OUTPUT_END_CHARS:]
        self._left_out += len(tail) - len(self._tail)

    def update(self) -> schema.ToolCallStart | schema.ToolCallProgress | None:
        """What the editor has not been told, if anything."""
        before, now = self._sent, self.fields()
        self._sent = now
        if before is None:
            return schema.ToolCallStart(tool_call_id=self.id, **now)
        changed = {name: value for name, value in now.items() if value != before[name]}
        return schema.ToolCallProgress(tool_call_id=self.id, **changed) if changed else None

    def fields(self) -> dict[str, Any]:
        code = (self.code if self.whole else clip(self.code, _DRAFT_CHARS)).strip()
        first, more, _ = (self.title or code).partition("\n")
        shortened = bool(more) or len(first) > _TITLE_CHARS
        title = first[:_TITLE_CHARS].rstrip() + (" …" if shortened else "")
        gap = f"\n[{self._left_out:,} characters left out]\n" if self._left_out else ""
        texts = [
            (code if shortened or self.title else "", self.language),
            ("\n".join(self.calls), "text"),
            (self._head + gap + self._tail, "text"),
            (clip(self.note, 2 * _OUTPUT_END_CHARS), "text"),
        ]
        blocks: list[schema.TextContentBlock | schema.ImageContentBlock] = [
            *(text_block(fenced(printable(text), tag)) for text, tag in texts if text.strip()),
            *map(image_block, self.images),
        ]
        return {
            "title": printable(": ".join([*self.roles, title])),
            "kind": self.kind,
            "status": self.status,
            "content": [*self.diffs, *(schema.ContentToolCallContent(content=b) for b in blocks)],
            "locations": [self.location] if self.location else None,
        }


def text_block(text: str) -> schema.TextContentBlock:
    # Half of a surrogate pair is no JSON text that an editor accepts.
    return schema.TextContentBlock(text=text.encode(errors="replace").decode())


def image_block(image: Image) -> schema.ImageContentBlock:
    return schema.ImageContentBlock(data=image.data, mime_type=image.media_type)
