"""Just enough of Python's lexical grammar to tell where a logical line ends.

It covers every version at once, as the kernel's Python may be newer than ours.
"""

import re
from typing import NamedTuple

_CODE = re.compile(
    r"""(?P<format>(?<!\w)(?i:[ft]r?|r[ft]))?(?P<quote>'''|\"\"\"|['"])|\\\n|[#()\[\]{}:\n]"""
)
_STRING = re.compile(r"""\\.|['"\n]""", re.DOTALL)
_FORMAT = re.compile(r"""\\[^{}]|\{\{|['"{\n]""")
_SPEC = re.compile(r"""\\[^{}]|['"{}\n]""")
_OPENERS = {")": "(", "]": "[", "}": "{"}


class _Open(NamedTuple):
    """A bracket, a string, or a replacement field or its format spec."""

    tokens: re.Pattern[str]
    bracket: str = ""
    quote: str = ""
    """For a field or spec, that of the string around it."""


class Lexer:
    """Follows one logical line."""

    def __init__(self) -> None:
        self.whole = False
        self.broken = False
        self.ends_in_colon = False
        self._stack = [_Open(_CODE)]
        self._in_comment = False

    @property
    def quoted(self) -> bool:
        return self._in_comment or self._stack[-1].tokens is not _CODE

    def scan(self, text: str) -> None:
        """Reads on in a physical line. `text` stops after its newline, or before a backtick."""
        at = 0
        while not self.broken:
            if self._in_comment:
                if not text.endswith("\n"):
                    return
                self._in_comment, at = False, len(text) - 1
            tokens = self._stack[-1].tokens
            token = tokens.search(text, at)
            if token is None:
                return
            if tokens is _CODE:
                self.ends_in_colon &= not text[at : token.start()].strip()
                at = self._in_code(token)
            else:
                at = self._in_string(token)

    def _in_code(self, token: re.Match[str]) -> int:
        mark, inside = token[0], self._stack[-1]
        if mark == "#":
            self._in_comment = True
        elif mark == "\n":
            self.whole = len(self._stack) == 1
        elif mark != "\\\n":
            self.ends_in_colon = mark == ":"
        if quote := token["quote"]:
            self._stack.append(_Open(_FORMAT if token["format"] else _STRING, quote=quote))
        elif mark in _OPENERS.values():
            self._stack.append(_Open(_CODE, mark))
        elif mark in _OPENERS:
            if inside.bracket == _OPENERS[mark]:
                self._stack.pop()
            else:
                self.broken = True
        elif mark == ":" and inside.quote:
            self._stack[-1] = inside._replace(tokens=_SPEC)
        return token.end()

    def _in_string(self, token: re.Match[str]) -> int:
        mark, inside = token[0], self._stack[-1]
        if mark == "{":
            self._stack.append(_Open(_CODE, "{", inside.quote))
        elif mark == "}":
            self._stack.pop()
        elif mark == "\n" and len(inside.quote) == 1:
            if inside.tokens is _SPEC:
                self._stack[-1] = inside._replace(tokens=_CODE)
            else:
                self.broken = True
        elif token.string.startswith(inside.quote, token.start()):
            self.broken = inside.tokens is _SPEC
            self._stack.pop()
            return token.start() + len(inside.quote)
        return token.end()
