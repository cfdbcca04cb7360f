"""Splits shell, JavaScript and TypeScript with tree-sitter.

A linear lexer proposes the lines at which a statement may end, and the parser must agree.
"""

import re
from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from typing import Protocol, Self

from tree_sitter import Language as Grammar
from tree_sitter import Node, Parser

from midstream.reply.pieces import Language, Split

GRAMMARS = {
    "shell": ("tree_sitter_bash", "language"),
    "javascript": ("tree_sitter_javascript", "language"),
    "typescript": ("tree_sitter_typescript", "language_typescript"),
}
_SEGMENT = re.compile(r"[^\n]*\n|[^\n]+")
_COMMENTS = ("comment", "hash_bang_line")
# Tries at one statement may parse this much, and then this many times the statement's size.
_FREE_CHARS, _REPARSES = 50_000, 8


@cache
def grammar(language: Language) -> Grammar | None:
    """`None` if its package is not installed."""
    module, function = GRAMMARS[language]
    try:
        return Grammar(getattr(import_module(module), function)())
    except ImportError:
        return None


def parse(language: Language, code: str) -> Node:
    return Parser(grammar(language)).parse(code.encode(errors="replace")).root_node


def parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type not in _COMMENTS]


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


class NestingTracker(Protocol):
    @property
    def level(self) -> bool:
        """Whether nothing that it tracks is open."""

    @property
    def quoted(self) -> bool: ...

    def scan(self, line: str) -> None: ...

    def copy(self) -> Self: ...


@dataclass(slots=True)
class NodeGroup:
    """Top-level nodes that share lines, and those lines' indices. None, if they do not parse."""

    nodes: list[Node]
    first: int
    last: int


class ParsedSplitter:
    """Takes each group of nodes for whole as soon as it parses."""

    def __init__(self, language: Language, lexer: NestingTracker) -> None:
        self._language, self._lexer = language, lexer
        self._line: list[str] = []
        self._lines: list[str] = []
        self._offset = 0
        self._ends: list[int] = []
        self._level: list[int] = []
        """The lines at whose end the lexer had nothing open."""
        self._next = 0
        """The first line that is in no statement yet."""
        self._parsed = 0
        self._splits: list[Split] = []

    def feed(self, text: str) -> list[Split]:
        for segment in _SEGMENT.findall(text):
            self._offset += len(segment)
            self._line.append(segment)
            self._grew(segment)
            if segment.endswith("\n"):
                self._end_line()
                if self._lexer.level and self._affordable():
                    self._prove()
        splits, self._splits = self._splits, []
        return splits

    def finish(self) -> list[Split]:
        if self._line:
            self._line.append("\n")
            self._end_line()
        groups = self._groups()
        self._conclude(self._unparsed() if groups is None else groups)
        return self.feed("")

    def quoted(self) -> bool:
        lexer = self._lexer.copy()
        if self._line:
            lexer.scan("".join(self._line))
        return lexer.quoted

    def _grew(self, segment: str) -> None:
        """The current line has more text."""

    def _prove(self) -> None:
        for group in self._groups() or ():
            self._take(group)

    def _unparsed(self) -> list[NodeGroup]:
        """What is left at the end, if it does not parse."""
        rest = [i for i in range(self._next, len(self._lines)) if self._lines[i].strip()]
        return [NodeGroup([], rest[0], rest[-1])] if rest else []

    def _conclude(self, groups: list[NodeGroup]) -> None:
        for group in groups:
            self._take(group)

    def _take(self, group: NodeGroup) -> None:
        self._next, self._parsed = group.last + 1, 0
        self._release(group)

    def _release(self, group: NodeGroup) -> None:
        source = "".join(self._lines[group.first : group.last + 1])[:-1]
        self._splits.append(Split(source, group.first + 1, self._ends[group.last]))

    def _end_line(self) -> None:
        line, self._line = "".join(self._line).replace("\r\n", "\n"), []
        self._lexer.scan(line)
        if self._lexer.level:
            self._level.append(len(self._lines))
        self._lines.append(line)
        self._ends.append(self._offset)

    def _affordable(self) -> bool:
        size = self._offset - (self._ends[self._next - 1] if self._next else 0)
        if self._parsed > _FREE_CHARS + _REPARSES * size:
            return False
        self._parsed += size
        return True

    def _groups(self) -> list[NodeGroup] | None:
        """The statements in the lines that are not yet taken, or `None` if those do not parse."""
        if not grammar(self._language):
            return None
        root = parse(self._language, "".join(self._lines[self._next :]))
        if root.has_error:
            return None
        groups: list[NodeGroup] = []
        for node in parts(root):
            row, column = node.end_point
            before = bisect_left(self._level, self._next + node.start_point[0])
            after = bisect_left(self._level, self._next + row - (column == 0))
            first = self._level[before - 1] + 1 if before else 0
            last = self._level[after] if after < len(self._level) else len(self._lines) - 1
            if groups and first <= groups[-1].last:
                groups[-1].nodes.append(node)
                groups[-1].last = last
            else:
                groups.append(NodeGroup([node], first, last))
        return groups
