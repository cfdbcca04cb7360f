"""What both methods share: one reply, which goes on with the answer up to its next call."""

import copy
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Generator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from midstream.models.local.engine import Engine, Picker
from midstream.train.taught.cursor import Cursor
from midstream.train.taught.manifest import Manifest, TaughtTool
from midstream.train.taught.scores import read_rows
from midstream.train.taught.text import (
    CALL_TOKENS,
    FINAL,
    QUESTION,
    Piece,
    Use,
    may_close,
    read_call,
)
from midstream.train.taught.transcript import Transcript

if TYPE_CHECKING:
    from midstream.models.local.settings import Settings
    from midstream.train.taught.settings import CallSettings

Wanted = tuple[str, dict[str, Any]]
"""A tool's name, and its arguments."""

NEVER = -torch.inf
_CONVERSATIONS, _TOOL_PROMPTS = 4, 8
_NEXT_QUESTION = f"\n{QUESTION}"
_END = re.compile(rf"({FINAL}.*\S.*)\n|\s*{_NEXT_QUESTION}")


class Taught:
    """Loaded weights, with what was learned and with caches of their own."""

    def __init__(self, engine: Engine, folder: Path, manifest: Manifest) -> None:
        self.engine, self.manifest = copy.copy(engine), manifest
        self.engine.caches = deque(maxlen=_CONVERSATIONS + min(_TOOL_PROMPTS, len(manifest.tools)))
        is_toolken = manifest.method == "toolken"
        self.rows = read_rows(folder, manifest.tools) if is_toolken else torch.empty(0)
        self.stops = torch.tensor([token for token in engine.stops if token is not None])
        words = engine.tokenizer.get_vocab().items()
        self.digits = torch.tensor([n for word, n in words if word[:1] in set("0123456789")])
        self.parentheses = torch.tensor([n for word, n in words if word.startswith("(")])


class Writer(ABC):
    def __init__(
        self,
        taught: Taught,
        transcript: Transcript,
        offered: Collection[str],
        settings: "Settings",
        calling: "CallSettings",
    ) -> None:
        self._taught, self._transcript = taught, transcript
        self._picker, self._calling = Picker(settings), calling
        may_call = calling.max_calls is None or transcript.calls < calling.max_calls
        self._tools = [tool for tool in taught.manifest.tools if may_call and tool.name in offered]
        self._before = transcript.opening + self._as_read(transcript.answer)
        self._cursor = Cursor(taught.engine, taught.manifest.prompt, self._before)
        self.prompt_length, self.reused, self.written = self._cursor.start, self._cursor.reused, 0
        self.text = ""
        """What the model has written in this reply."""
        self.call: Wanted | None = None
        self.ended = False
        self._steps = self._write()

    def step(self) -> str:
        """Do a little more. Returns any text that is now sure."""
        return next(self._steps, "")

    def close(self) -> None:
        self._steps.close()
        self._cursor.park(resumes=self.call is not None)

    @property
    def answer(self) -> str:
        """All of it so far, as a person sees it."""
        return self._as_shown(self._transcript.answer) + self.text

    @abstractmethod
    def _as_read(self, answer: Sequence[Piece]) -> str: ...

    @abstractmethod
    def _as_shown(self, answer: Sequence[Piece]) -> str: ...

    @abstractmethod
    def _choose(
        self, logits: torch.Tensor, hidden: torch.Tensor
    ) -> Generator[str, None, int | Wanted]:
        """The next word, or a call."""

    def _write(self) -> Generator[str, None, None]:
        told = len(self.answer)
        if self._last_result() is not None:
            told = len(self._as_shown(self._transcript.answer[:-1]))
        while not self.ended:
            logits, hidden = yield from self._cursor.scores()
            if not self.answer.strip():  # The loop's complaint would be read as a new question.
                logits[self._taught.stops] = NEVER
            choice = yield from self._choose(logits, hidden)
            self.written += 1
            if not isinstance(choice, int):
                self.call, self.ended = choice, True
            elif choice in self._taught.engine.stops:
                self.ended = True
            else:
                self.text += self._cursor.write(choice)
                self._end_at_a_marker()
            answer = self.answer
            sure = len(answer) if self.ended else _sure_length(answer)
            fresh, told = answer[told:sure], max(told, sure)
            yield fresh

    def _end_at_a_marker(self) -> None:
        answer = self.answer
        if end := _END.search(answer):
            start = len(answer) - len(self.text)
            self.text, self.ended = answer[start : end.end(1) if end[1] else end.start()], True

    def _last_result(self) -> str | None:
        """The result that this reply follows, unless a call has failed since."""
        match self._transcript.answer:
            case [*_, Use(result=result)] if not self._transcript.failed:
                return result
        return None

    def _write_call(
        self, cursor: Cursor, text: str, tools: Sequence[TaughtTool]
    ) -> Generator[str, None, Wanted | None]:
        """Greedily finish the call that `text` begins. `None` if it never becomes whole."""
        for _ in range(CALL_TOKENS):
            logits, _hidden = yield from cursor.scores()
            if any(text == tool.name for tool in tools) and len(tools) == 1:
                logits[self._taught.parentheses] += logits.max() - logits.min()
            token = int(logits.argmax())
            text += cursor.write(token)
            self.written += 1
            if call := read_call(text, tools):
                return call
            if token in self._taught.engine.stops or not may_close(text, tools):
                break
            yield ""
        return None


def _sure_length(answer: str) -> int:
    """Short of an end that may be the start of the next question."""
    start = answer.rfind("\n")
    may_be_next = start >= 0 and _NEXT_QUESTION.startswith(answer[start:])
    return len(answer[:start].rstrip() if may_be_next else answer.rstrip())
