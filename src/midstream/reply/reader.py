"""A cursor over streaming text, for a parser that is written as a generator.

A read that needs more text yields until there is some, so the parser never sees the chunking.
"""

import re
import sys
from collections.abc import Callable, Generator
from typing import TypeVar

_T = TypeVar("_T")
Reading = Generator[None, None, _T]

SPACES = re.compile(r"[ \t]*")
REST_OF_LINE = re.compile(r"[^\n]*")


class Reader:
    """Each pattern given to it is one repeated class of characters."""

    def __init__(self) -> None:
        self.ended = False
        self._text = ""
        self._start = 0
        self._at = 0

    @property
    def offset(self) -> int:
        return self._start + self._at

    def add(self, text: str) -> None:
        self._text, self._start, self._at = self._text[self._at :] + text, self.offset, 0

    def take(self, count: int) -> str:
        """Consumes characters that have been seen."""
        text = self._text[self._at : self._at + count]
        self._at += len(text)
        return text

    def rewind(self, text: str) -> None:
        """Puts back the text that was consumed last."""
        if len(text) <= self._at:
            self._at -= len(text)
        else:
            start = self.offset - len(text)
            self._text, self._start, self._at = text + self._text[self._at :], start, 0

    def peek(self) -> Reading[str]:
        """The next character, or "" at the end."""
        while self._at == len(self._text) and not self.ended:
            yield
        return self._text[self._at : self._at + 1]

    def sees(self, *literals: str) -> Reading[str]:
        """Which of these comes next, in any letter case, or "". Waits no longer than it must."""
        for literal in literals:
            while True:
                ahead = self._text[self._at : self._at + len(literal)].lower()
                if ahead == literal:
                    return literal
                if self.ended or not literal.startswith(ahead):
                    break
                yield
        return ""

    def stream(
        self, pattern: re.Pattern[str], sink: Callable[[str], None], limit: int = sys.maxsize
    ) -> Reading[None]:
        """Consumes a run of characters, handing them on as they come."""
        while limit and (yield from self.peek()):
            run = pattern.match(self._text, self._at, min(len(self._text), self._at + limit))
            if not run or not run[0]:
                return
            self._at = run.end()
            limit -= len(run[0])
            sink(run[0])

    def run(self, pattern: re.Pattern[str], limit: int = sys.maxsize) -> Reading[str]:
        """Consumes a run of characters."""
        parts: list[str] = []
        yield from self.stream(pattern, parts.append, limit)
        return "".join(parts)

    def ahead(self, pattern: re.Pattern[str], limit: int = sys.maxsize) -> Reading[str]:
        """The run of characters that comes next, unconsumed."""
        text = yield from self.run(pattern, limit)
        self.rewind(text)
        return text

    def line(self) -> Reading[str]:
        """Consumes the rest of the line, with its newline."""
        return (yield from self.run(REST_OF_LINE)) + self.take(1)

    def at_line_end(self) -> Reading[bool]:
        """Whether only spaces are left on the line."""
        spaces = yield from self.run(SPACES)
        following = yield from self.peek()
        self.rewind(spaces)
        return following in ("", "\r", "\n")
