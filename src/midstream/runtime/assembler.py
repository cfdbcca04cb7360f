"""Turns a reply's deltas into things to show and do, and into its entry in the history."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from midstream.events import AnswerWritten, CallRepaired
from midstream.messages import Call, Image, Part, Reasoning, Text
from midstream.models.protocol import CallClosed, CallGrew, CallOpened, Delta, Thinking
from midstream.reply.code_call import CodeCall
from midstream.reply.fences import ReplyParser
from midstream.reply.pieces import (
    BlockClosed,
    Edit,
    EditSearch,
    Piece,
    Place,
    Statement,
    Thought,
)
from midstream.runtime.builtins import FINAL_ANSWER, RUN_CODE, dispatched
from midstream.runtime.context import StepContext
from midstream.tools.repair import Ready, Refused, repair_call, resolve_name
from midstream.util.names import identifier

ReplyParts = Callable[[], tuple[Part, ...]]


@dataclass(frozen=True)
class NativeCall:
    """A native call, other than `run_code`, that is whole."""

    member: Ready | Refused
    with_siblings: bool
    """Whether the model sent it, with others, as one call."""


@dataclass(frozen=True)
class Contradiction:
    """The whole arguments of `run_code` disagree with code that has streamed."""

    message: str


@dataclass(frozen=True)
class ReplyItem:
    piece: Piece | NativeCall | Contradiction | CallRepaired | AnswerWritten
    history: ReplyParts | None = None
    """The reply, were it cut just after this."""
    call_id: str | None = None


@dataclass
class _Writing:
    start: int
    extra: dict[str, Any]
    chunks: list[str] = field(default_factory=list)


class ReplyAssembler:
    """Parses one reply, in either protocol. It can give the reply as it stood at any action."""

    def __init__(self, context: StepContext, *, starts_in_think: bool) -> None:
        self._context = context
        self._tools = [binding.name for binding in context.bindings]
        self._parser = ReplyParser(starts_in_think, context.protocol == "fence", self._tools)
        self._parts: list[_Writing | Reasoning | Image | Call] = []
        self._length = 0
        self._opened: CallOpened | None = None
        self._code: CodeCall | None = None
        self._rewritten: list[tuple[int, str, str]] = []

    def rewrite(self, end: int, old: str, new: str) -> None:
        """In the history, replace the text that ends at this offset of the reply."""
        self._rewritten.insert(0, (end - len(old), old, new))

    def feed(self, delta: Delta) -> Iterator[ReplyItem]:
        match delta:
            case str():
                yield from self._write(delta, {})
            case Text():
                yield from self._write(delta.text, delta.extra)
            case Thinking():
                yield ReplyItem(Thought(delta.text))
            case Reasoning() | Image():
                self._parts.append(delta)
            case CallOpened():
                self._opened = delta
                tool = resolve_name(delta.name, self._context.offered)
                self._code = CodeCall(self._tools) if tool is RUN_CODE else None
            case CallGrew() if self._code and self._opened:
                yield from self._in_call(self._opened, self._code, self._code.feed(delta.text))
            case CallGrew() if self.unfinished_call == FINAL_ANSWER:
                yield ReplyItem(AnswerWritten(delta.text))
            case CallClosed() if self._opened:
                yield from self._close(self._opened, delta)
                self._opened = self._code = None

    def finish(self) -> Iterator[ReplyItem]:
        """The reply ended normally."""
        return self._in_text(self._parser.finish())

    @property
    def unfinished_call(self) -> str | None:
        """The name of a call that has begun and has not been closed."""
        return self._opened.name if self._opened else None

    def so_far(self) -> tuple[Part, ...]:
        """The history if the reply is cut now. Of an unfinished call, only code is kept."""
        parts = self._up_to(len(self._parts), self._parser.place())
        if self._opened and self._code and self._code.opened:
            return (*parts, _code_part(self._opened, self._code, None))
        return parts

    def _write(self, text: str, extra: dict[str, Any]) -> Iterator[ReplyItem]:
        last = self._parts[-1] if self._parts else None
        if not isinstance(last, _Writing) or (extra and extra != last.extra):
            last = _Writing(self._length, extra)
            self._parts.append(last)
        last.chunks.append(text)
        self._length += len(text)
        return self._in_text(self._parser.feed(text))

    def _in_text(self, pieces: list[Piece]) -> Iterator[ReplyItem]:
        for piece in pieces:
            if isinstance(piece, Statement | BlockClosed | EditSearch | Edit):
                yield ReplyItem(piece, partial(self._up_to, len(self._parts), piece.end))
            else:
                yield ReplyItem(piece)

    def _up_to(self, count: int, place: Place | None = None) -> tuple[Part, ...]:
        parts: list[Part] = []
        for part in self._parts[:count]:
            if not isinstance(part, _Writing):
                parts.append(part)
                continue
            text = "".join(part.chunks)
            if place and part.start < place.offset <= part.start + len(text):
                text = text[: place.offset - part.start] + place.closer
            elif place and place.offset <= part.start:
                continue
            for start, old, new in self._rewritten:
                if (at := start - part.start) >= 0 and text.startswith(old, at):
                    text = text[:at] + new + text[at + len(old) :]
            if text.strip():
                parts.append(Text(text, part.extra))
        return tuple(parts)

    def _in_call(
        self, call: CallOpened, code: CodeCall, pieces: list[Piece]
    ) -> Iterator[ReplyItem]:
        count = len(self._parts)

        def history(offset: int | None) -> tuple[Part, ...]:
            return (*self._up_to(count), _code_part(call, code, offset))

        for piece in pieces:
            cut = partial(history, piece.end.offset) if isinstance(piece, Statement) else None
            yield ReplyItem(piece, cut, call.id)

    def _close(self, opened: CallOpened, closed: CallClosed) -> Iterator[ReplyItem]:
        repaired = repair_call(opened.name, closed.arguments, self._context.offered)
        for repair in repaired.repairs:
            yield ReplyItem(CallRepaired(repair.tool, repair.kind, repair.detail))
        for index, member in enumerate(repaired.members):
            call = replace(opened, extra=opened.extra | closed.extra)
            if index:  # a provider's ids and signatures belong to the first member
                call = CallOpened(f"{opened.id[-30:]}_{index}", opened.name)
            code = self._code if self._code and self._code.opened and not index else None
            if isinstance(member, Ready) and member.tool is RUN_CODE:
                yield from self._close_code(call, code or CodeCall(self._tools), member.arguments)
            elif code:
                reason = member.message if isinstance(member, Refused) else "It names another tool."
                yield self._add(_code_part(call, code, None), Contradiction(reason))
            else:
                several = len(repaired.members) > 1
                part = self._direct_part(call, member, "" if several else closed.arguments)
                yield self._add(
                    part, NativeCall(dispatched(member, self._context.offered), several)
                )

    def _close_code(
        self, call: CallOpened, code: CodeCall, arguments: dict[str, Any]
    ) -> Iterator[ReplyItem]:
        if contradiction := code.contradiction(arguments):
            yield self._add(_code_part(call, code, None), Contradiction(contradiction))
            return
        yield from self._in_call(call, code, code.finish(arguments))
        part = Call(call.id, RUN_CODE.name, arguments, call.extra)
        yield self._add(part, BlockClosed(Place(0)))

    def _direct_part(self, call: CallOpened, member: Ready | Refused, written: str) -> Call:
        if isinstance(member, Refused):
            return Call(call.id, identifier(member.name), _object_or_empty(written), call.extra)
        return Call(call.id, self._context.offered.alias(member.tool), member.arguments, call.extra)

    def _add(self, call: Call, piece: BlockClosed | NativeCall | Contradiction) -> ReplyItem:
        self._parts.append(call)
        return ReplyItem(piece, partial(self._up_to, len(self._parts)), call.id)


def _code_part(call: CallOpened, code: CodeCall, offset: int | None) -> Call:
    return Call(call.id, RUN_CODE.name, code.arguments(offset), call.extra)


def _object_or_empty(text: str) -> dict[str, Any]:
    """Providers reject a history with broken arguments."""
    from pydantic_core import from_json

    try:
        value = from_json(text, allow_inf_nan=False)
    except (ValueError, TypeError):
        return {}
    return value if isinstance(value, dict) else {}
