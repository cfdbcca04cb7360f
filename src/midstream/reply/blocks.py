"""The inside of the blocks that act: code, and SEARCH/REPLACE edits."""

import keyword
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from midstream.reply.labels import LONGEST_PATH, file_named
from midstream.reply.pieces import Code, Edit, EditSearch, Language, Piece, Place, Split, Statement
from midstream.reply.reader import REST_OF_LINE, SPACES, Reader, Reading
from midstream.reply.statements import splitter

RUNS = {"`": re.compile(r"`*"), "~": re.compile(r"~*")}
WORD = re.compile(r"\w*")
_BLANK = re.compile(r"[ \t\r\n]*")
_PLAIN_CODE = re.compile(r"[^`\r\n]*")
_NAME = re.compile(r"[\w./\\~@+$:*# -]*")
_SEARCH = re.compile(r"(<{5,9}) ?SEARCH>?\s*")
_REPLACE = re.compile(r">{5,9} ?REPLACE[ \t]*(`{3,}\s*|\s*)")


@dataclass(frozen=True, slots=True)
class Fence:
    marker: str
    indent: str
    offset: int

    def cut(self, offset: int, at_line_start: bool) -> Place:
        """The place at `offset`, inside this fence."""
        return Place(offset, ("" if at_line_start else "\n") + self.indent + self.marker)


class CodeBlock:
    """Reads a block that runs, up to and including its closing fence."""

    def __init__(
        self,
        reader: Reader,
        emit: Callable[[Piece], None],
        fence: Fence,
        language: Language,
        tools: Collection[str],
    ) -> None:
        self._reader, self._emit, self._fence, self._language = reader, emit, fence, language
        self._splitter = splitter(language, tools)
        self._margin: int | None = None
        self._length = 0
        self._last = "\n"
        self._places: dict[int, Place] = {}

    def read(self) -> Reading[bool]:
        """Returns whether there was a closing fence."""
        reader = self._reader
        closed = False
        while not closed and (yield from reader.peek()):
            closed = yield from self._line()
        end = reader.offset - closed * len(self._fence.marker)
        self._places.setdefault(self._length, self._fence.cut(end, at_line_start=False))
        self._announce(self._splitter.finish())
        return closed

    def _line(self) -> Reading[bool]:
        reader = self._reader
        indent = yield from reader.run(SPACES)
        if (yield from self._closes(first_on_line=True)):
            return True
        if self._margin is None and (yield from reader.peek()).strip():
            # Code is not always indented as far as its fence.
            self._margin = min(len(indent), len(self._fence.indent))
        self._write(indent[self._margin or 0 :])
        while True:
            yield from reader.stream(_PLAIN_CODE, self._write)
            if newline := (yield from reader.sees("\n", "\r\n")):
                reader.take(len(newline))
                self._places[self._length + 1] = self._fence.cut(reader.offset, at_line_start=True)
                self._write("\n")
                return False
            if not (yield from reader.peek()):
                return False
            if (yield from self._closes(first_on_line=False)):
                return True
            self._write((yield from reader.run(RUNS["`"])) or reader.take(1))

    def _closes(self, first_on_line: bool) -> Reading[bool]:
        """Consumes the fence's marker, if it comes next and closes the block."""
        reader, marker = self._reader, self._fence.marker
        if not (yield from reader.sees(marker)) or self._splitter.quoted():
            return False
        # A backtick is never Python, but `~~~x` is, and other languages have uses for both.
        if marker[0] == "~" or not (first_on_line or self._language == "python"):
            run = yield from reader.run(RUNS[marker[0]])
            alone = yield from reader.at_line_end()
            reader.rewind(run)
            if not alone or (self._last == " " and not first_on_line):
                return False
        reader.take(len(marker))
        return True

    def _write(self, code: str) -> None:
        if code:
            self._length += len(code)
            self._last = code[-1]
            self._emit(Code(code))
            self._announce(self._splitter.feed(code))

    def _announce(self, splits: list[Split]) -> None:
        for split in splits:
            self._emit(Statement(split.source, split.line, self._places[split.end]))


def at_search_marker(reader: Reader) -> Reading[bool]:
    if not (yield from reader.sees("<<<<<")):
        return False
    return _SEARCH.fullmatch((yield from reader.ahead(REST_OF_LINE, 80))) is not None


def opens_with_edit(reader: Reader) -> Reading[bool]:
    """Looks into a fence for a SEARCH marker, perhaps after a path. Consumes nothing.

    It gives up at the first character that rules this out, so ordinary code does not wait.
    """
    seen = yield from reader.run(_BLANK)
    found = yield from at_search_marker(reader)
    line = yield from reader.run(WORD, LONGEST_PATH)
    if not found and not (keyword.iskeyword(line) and (yield from reader.peek()) == " "):
        line += yield from reader.run(_NAME, LONGEST_PATH)
        if "/" in line:
            line += yield from reader.run(REST_OF_LINE, LONGEST_PATH)
        if (yield from reader.peek()) in ("\r", "\n") and file_named(line, fenced=True):
            line += yield from reader.run(_BLANK)
            found = yield from at_search_marker(reader)
    reader.rewind(seen + line)
    return found


def read_edit(
    reader: Reader,
    emit: Callable[[Piece], None],
    fence: Fence | None,
    path: str | None,
    indent: str,
) -> Reading[None]:
    """Reads one edit, from its SEARCH marker, which stood at `indent`. Fences in it are content."""
    line = yield from reader.line()
    dividers = {"=======", "=" * line.count("<")}
    sections: list[list[str]] = [[]]

    def here() -> Place:
        return fence.cut(reader.offset, line.endswith("\n")) if fence else Place(reader.offset)

    terminated = False
    while not terminated and (following := (yield from reader.line())):
        text = following.removeprefix(indent).replace("\r\n", "\n")
        if _SEARCH.fullmatch(text):
            reader.rewind(following)
            break
        line = following
        if end := _REPLACE.fullmatch(text):
            terminated = True
            if "`" in end[1]:
                line, tick, rest = line.partition("`")
                reader.rewind(tick + rest)
        elif text.rstrip() in dividers:
            if len(sections) == 1:
                emit(EditSearch(path, "".join(sections[0]), here()))
            sections.append([])
        else:
            sections[-1].append(text)
    emit(Edit(path, tuple("".join(section) for section in sections), here(), terminated))
