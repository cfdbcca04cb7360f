"""Follows JavaScript's brackets, template literals and comments, a line at a time."""

import re
from copy import copy
from typing import Self

_CODE = re.compile(r"""//.*|/\*|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|[\w$]+|\+\+|--|\S""")
_TOKENS = {"`": re.compile(r"\\.|\$\{|`"), "/*": re.compile(r"\*/")}
_CLOSERS = {"(": ")", "[": "]", "{": "}", "${": "}", "`": "`", "/*": "*/"}
_REGEX = re.compile(r"(?:\\.|\[(?:\\.|[^\]\\])*+\]|[^/\\\[])*+/?")
_BEFORE_REGEX = re.compile(r"|[-+*%(\[{},;:=!&|?<>~^]|\$\{|return|typeof|case|of|in|await|yield")


class ScriptLexer:
    def __init__(self) -> None:
        self._open: list[str] = []
        self._last = ""

    @property
    def level(self) -> bool:
        return not self._open

    @property
    def quoted(self) -> bool:
        return bool(self._open) and self._open[-1] in _TOKENS

    def copy(self) -> Self:
        twin = copy(self)
        twin._open = self._open[:]
        return twin

    def scan(self, line: str) -> None:
        at = 0
        while match := _TOKENS.get(self._open[-1] if self._open else "", _CODE).search(line, at):
            token, at = match[0], match.end()
            if self._open and token == _CLOSERS[self._open[-1]]:
                self._open.pop()
            elif token in _CLOSERS:
                self._open.append(token)
            elif token == "/" and _BEFORE_REGEX.fullmatch(self._last):
                at = next(_REGEX.finditer(line, at)).end()
            if not token.startswith(("//", "/*", "*/")):
                self._last = token
