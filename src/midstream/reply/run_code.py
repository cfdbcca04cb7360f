"""Reads the code out of a `run_code` call while its JSON arguments still stream."""

import json
import re
from collections.abc import Callable

_OPENING = re.compile(r"\s*\{")
_KEY = re.compile(r'\s*"(code|language)"\s*:\s*(?=\S)')
_LANGUAGE = re.compile(r'"(\w*)"|null')
_SEPARATOR = re.compile(r"\s*([,}])")
# A high surrogate waits for its partner, so that a character is never split.
_CONTENT = re.compile(
    r'(?:[^"\\]+|\\["\\/bfnrt]|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[0-9a-fA-F]{4}'
    r"|\\u(?![dD][89abAB])[0-9a-fA-F]{4})*+"
)
_LONGEST_WAIT = 200

_PYTHON_LINE = re.compile(
    r"""
      from\s+[\w.]+\s+import\b.* | import\s+[\w.,\s]+(\#.*)? | @\w.*
    | (async\s+)?(def|class|for|while|with|if|try)\b[^{]*[:(]
    | (?!console\.)[\w.]+\(.*(?<![;{])
    | (?!(const|let|var|type|export)\s)[\w.,\s\[\]'"]+\s[-+*/]?=\s(?!await\s).*(?<!;)
    """,
    re.VERBOSE,
)


def is_plainly_python(line: str) -> bool:
    """Whether a first line of code would not open a shell or JavaScript program."""
    return _PYTHON_LINE.fullmatch(line.strip()) is not None


class CodeArguments:
    """Follows `{"code": ..., "language": ...}`, in either order.

    At anything else it stops yielding code, and the whole arguments go to repair instead.
    """

    def __init__(self) -> None:
        self.language: str | None = None
        """As written; empty for null; `None` until it has been seen."""
        self.whole = False
        self._rest = ""
        self._keys: set[str] = set()
        self._code: list[str] = []
        self._next: Callable[[], bool] | None = self._opening

    def feed(self, text: str) -> str:
        """Take more JSON, and return the code that it adds."""
        if self._next is None:
            return ""
        self._rest += text
        while self._next is not None and self._next():
            pass
        if len(self._rest) > _LONGEST_WAIT:
            self._next = None
        code, self._code = "".join(self._code), []
        return code

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._rest):
            self._rest = self._rest[match.end() :]
        return match

    def _opening(self) -> bool:
        if match := self._take(_OPENING):
            self._next = self._key
        return bool(match)

    def _key(self) -> bool:
        if not (match := self._take(_KEY)):
            return False
        if match[1] in self._keys:
            self._next = None
        elif match[1] == "language":
            self._next = self._language
        else:
            self._next = self._content if self._rest[0] == '"' else None
            self._rest = self._rest[1:]
        self._keys.add(match[1])
        return True

    def _language(self) -> bool:
        if match := self._take(_LANGUAGE):
            self.language, self._next = match[1] or "", self._separator
        return bool(match)

    def _content(self) -> bool:
        match = self._take(_CONTENT)
        assert match
        self._code.append(json.loads(f'"{match[0]}"', strict=False))
        if not self._rest.startswith('"'):
            return False
        self._rest, self._next = self._rest[1:], self._separator
        return True

    def _separator(self) -> bool:
        if match := self._take(_SEPARATOR):
            self.whole = match[1] == "}" and "code" in self._keys
            self._next = self._key if match[1] == "," else None
        return bool(match)
