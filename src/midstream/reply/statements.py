"""Splits streaming code into top-level statements, each as soon as it is provably whole."""

import re
from collections.abc import Collection
from typing import Literal, Protocol

from midstream.reply.lexer import Lexer
from midstream.reply.pieces import Language, Split

SEGMENT = re.compile(r"[^\n]*\n|[^\n]+")
_WORD = re.compile(r"@|\w*")
_COMPOUND = {"if", "for", "while", "try", "with", "def", "class", "async"}
_CLAUSES = ("elif", "else", "except", "finally")


class Splitter(Protocol):
    """Any chunking of the same code gives the same splits."""

    def feed(self, text: str) -> list[Split]: ...

    def finish(self) -> list[Split]:
        """What is left, whole or not. Call it only if the code ended normally."""

    def quoted(self) -> bool:
        """Whether a fence that came next would be the content of a string or comment."""


def splitter(language: Language, tools: Collection[str] = ()) -> Splitter:
    """JavaScript need not wait to see whether the block declares one of the `tools` further on."""
    if language == "python":
        return _Python()
    from midstream.reply.script import ScriptSplitter
    from midstream.reply.shell import ShellSplitter

    return ShellSplitter() if language == "shell" else ScriptSplitter(language, tools)


class _Python:
    def __init__(self) -> None:
        self._offset = 0
        self._number = 1
        self._margin: str | None = None
        # The physical line: all of it, what the lexer has yet to see, and how its code begins.
        self._line: list[str] = []
        self._unscanned: list[str] = []
        self._indent: list[str] = []
        self._head = ""
        # The logical line, and its first word.
        self._lexer = Lexer()
        self._continued = False
        self._word = ""
        # The statement. Comments and blank lines in `_gap` join it only if it goes on.
        self._awaits: Literal["", "definition", "suite"] = ""
        self._lines: list[str] = []
        self._gap: list[str] = []
        self._first = self._end = 0
        self._splits: list[Split] = []

    def feed(self, text: str) -> list[Split]:
        for segment in SEGMENT.findall(text):
            self._offset += len(segment)
            self._line.append(segment)
            self._unscanned.append(segment)
            if not self._continued and len(self._head) <= len("finally"):
                self._read_head(segment)
            if segment.endswith("\n"):
                self._end_line()
        splits, self._splits = self._splits, []
        return splits

    def finish(self) -> list[Split]:
        if self._line:
            self._offset -= 1  # This newline is ours, not the code's.
            splits = self.feed("\n")
        else:
            splits = []
        self._emit()
        return splits + self._splits

    def quoted(self) -> bool:
        self._lexer.scan("".join(self._unscanned).replace("\r\n", "\n"))
        self._unscanned.clear()
        return self._lexer.quoted

    def _read_head(self, segment: str) -> None:
        """Ends a compound statement at the first token of the next."""
        if not self._head:
            code = segment.lstrip(" \t\f")
            self._indent.append(segment[: len(segment) - len(code)])
            segment = code
        self._head += segment[:10]
        if self._awaits != "suite" or self._head[:1] in "#\\\r\n" or self._indented():
            return
        word = _first_word(self._head)
        growing = word == self._head and any(clause.startswith(word) for clause in _CLAUSES)
        if not growing and word not in _CLAUSES:
            self._emit()

    def _indentation(self) -> str:
        return "".join(self._indent).rpartition("\f")[2]

    def _indented(self) -> bool:
        return self._margin is not None and not self._margin.startswith(self._indentation())

    def _end_line(self) -> None:
        self.quoted()
        text = "".join(self._line).replace("\r\n", "\n")
        if self._continued or self._head[0] not in "#\r\n":
            self._add(text)
        elif self._lines:
            self._gap.append(text.removeprefix(self._margin or ""))
        if not self._continued:
            self._lexer = Lexer()
        self._number += 1
        self._line, self._indent, self._head = [], [], ""

    def _add(self, text: str) -> None:
        stray = False
        if not self._continued:
            self._word = _first_word(self._head)
            if self._indented():
                stray = self._awaits != "suite"
            else:
                self._margin = self._indentation()
        if not self._lines:
            self._first = self._number
        self._lines += [*self._gap, text.removeprefix(self._margin or "")]
        self._gap, self._end = [], self._offset
        # A notebook's `!command` is one line, whatever quotes or brackets it holds.
        if not self._continued and self._head[:1] in ("!", "%"):
            self._lexer = Lexer()
            self._lexer.scan("pass\n")
        self._continued = not self._lexer.whole
        if stray or self._lexer.broken:
            self._emit()
        elif not self._continued and self._awaits != "suite":
            if self._word == "@":
                self._awaits = "definition"
            elif self._word in _COMPOUND or (self._word == "match" and self._lexer.ends_in_colon):
                self._awaits = "suite"
            else:
                self._emit()

    def _emit(self) -> None:
        if self._lines:
            source = "".join(self._lines)
            # A backslash may be followed by an empty line, but not by the end of the source.
            source = source if source.endswith("\\\n\n") else source[:-1]
            self._splits.append(Split(source, self._first, self._end))
        self._lines, self._gap, self._awaits, self._continued = [], [], "", False


def _first_word(code: str) -> str:
    return next(_WORD.finditer(code))[0]
