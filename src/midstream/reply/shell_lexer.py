"""Follows the shell's quotes, brackets and here-documents, a line at a time."""

import re
from copy import copy
from typing import Self

_HEREDOC = re.compile(r"""(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\`])+)""")
_CODE = re.compile(r"""\\.|\$\(\(|\(\(|\$[({']|<<<|<<|&&|\|&|(?<![^\s;&|(])\#.*|\S""", re.DOTALL)
_TOKENS = {
    "'": re.compile("'"),
    "$'": re.compile(r"\\.|'", re.DOTALL),
    '"': re.compile(r'\\.|\$\(\(|\$[({]|"', re.DOTALL),
    "${": re.compile(r'\\.|\$\(\(|\$[({]|["}]', re.DOTALL),
}
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "${": "}", "(": ")", "((": ")"}
_OPENERS = {"$(": ["("], "$((": ["(", "(("], "((": ["(", "(("]} | {
    token: [token] for token in ("'", "$'", '"', "${", "(")
}


class ShellLexer:
    def __init__(self) -> None:
        self._open: list[str] = []
        self._heredocs: list[tuple[str, bool]] = []
        """Each one's delimiter, and whether tabs may come before it."""
        self._in_heredoc = self._joined = self._apostrophe = False
        self._last = ""

    @property
    def level(self) -> bool:
        goes_on = self._joined or self._last in ("|", "|&", "&&")
        return not (self._open or self._heredocs or goes_on)

    @property
    def quoted(self) -> bool:
        # The quote in `echo it's` is a slip, which must not swallow the rest of the reply.
        inner = self._open[-1] if self._open else ""
        return self._in_heredoc or inner in ('"', "$'") or (inner == "'" and not self._apostrophe)

    def copy(self) -> Self:
        twin = copy(self)
        twin._open, twin._heredocs = self._open[:], self._heredocs[:]
        return twin

    def scan(self, line: str) -> None:
        if self._in_heredoc:
            delimiter, tabs = self._heredocs[0]
            if (line.lstrip("\t") if tabs else line).removesuffix("\n") == delimiter:
                del self._heredocs[0]
            self._in_heredoc = bool(self._heredocs)
            return
        at, self._joined = 0, False
        while match := _TOKENS.get(self._open[-1] if self._open else "", _CODE).search(line, at):
            at = self._token(match)
        unfinished = self._joined or self.quoted or not line.endswith("\n")
        self._in_heredoc = bool(self._heredocs) and not unfinished

    def _token(self, match: re.Match[str]) -> int:
        """Returns where the next one may start."""
        token, line = match[0], match.string
        if token == "\\\n":
            self._joined = True
        elif token[0] != "#":
            self._last = token
        if self._open and token == _CLOSERS[self._open[-1]]:
            self._open.pop()
        elif token in _OPENERS:
            self._open += _OPENERS[token]
            self._apostrophe = line[match.start() - 1 : match.start()].isalpha()
        elif token == "<<" and "((" not in self._open[-3:]:  # In arithmetic it is a shift.
            if heredoc := _HEREDOC.match(line, match.end()):
                self._heredocs.append((re.sub(r"""['"\\]""", "", heredoc[2]), bool(heredoc[1])))
                return heredoc.end()
        return match.end()
