"""Splits shell code, following its quotes, compound commands and here-documents."""

import re
from copy import copy
from typing import Self

from midstream.reply.syntax import NodeGroup, ParsedSplitter

_HEREDOC = re.compile(r"""(-?)[ \t]*((?:'[^'\n]*'|"[^"\n]*"|\\.|[^\s;&|<>()'"\\`])+)""")
_CODE = re.compile(
    r"""\\[\s\S]|\$?\(\(|\$[({']|<<<?|&&|\|&|(?<![^\s;&|(])#.*|[^\s;&|<>()'"\\$`]+|\S"""
)
_TOKENS = {
    "'": re.compile("'"),
    "$'": re.compile(r"\\.|'", re.DOTALL),
    "`": re.compile(r"\\.|`", re.DOTALL),
    '"': re.compile(r'\\.|\$\(\(|\$[({]|["`]', re.DOTALL),
    "${": re.compile(r'\\.|\$\(\(|\$[({]|["}]', re.DOTALL),
}
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "${": "}", "(": ")", "((": ")"}
_OPENERS = {token: [token] for token in _CLOSERS}
_OPENERS |= {"$(": ["("], "$((": ["(", "(("], "((": ["(", "(("]}
_COMPOUNDS = {"if": "fi", "case": "esac", "{": "}", "[[": "]]"}
_COMPOUNDS |= dict.fromkeys(("for", "while", "until", "select"), "done")
_BEFORE_COMMAND = re.compile(r"[;&|(){!]|&&|\$\(|if|then|elif|else|while|until|do|fi|done|esac|\}")


class ShellSplitter(ParsedSplitter):
    def __init__(self) -> None:
        super().__init__("shell", ShellLexer())

    def _unparsed(self) -> list[NodeGroup]:
        """The grammar refuses some good code, after which a failure must still stop the block.

        Where the lexer errs, the shell gets an unfinished command, and runs none of it.
        """
        groups: list[NodeGroup] = []
        level, goes_on = set(self._level), False
        for index in range(self._next, len(self._lines)):
            code = self._lines[index].strip()
            if groups and (goes_on or code.startswith("{")):
                groups[-1].last = index
            elif code and not code.startswith("#"):
                groups.append(NodeGroup([], index, index))
            goes_on = index not in level
        return groups


class ShellLexer:
    def __init__(self) -> None:
        self._open: list[str] = []
        self._heredocs: list[tuple[str, bool]] = []
        """Each one's delimiter, and whether tabs may come before it."""
        self._in_heredoc = self._joined = self._apostrophe = False
        self._last = ""
        self._command = True
        """Whether the next word would name a command, and so can be a keyword."""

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
        at, self._joined, self._command = 0, False, self._command or not self._joined
        while match := _TOKENS.get(self._open[-1] if self._open else "", _CODE).search(line, at):
            at = self._token(match)
        unfinished = self._joined or self.quoted or not line.endswith("\n")
        self._in_heredoc = bool(self._heredocs) and not unfinished

    def _token(self, match: re.Match[str]) -> int:
        """Returns where the next one may start."""
        token, line, (start, end) = match[0], match.string, match.span()
        if token == "\\\n":
            self._joined = True
            return end
        inner = self._open[-1] if self._open else ""
        command = self._command or (token == "{" and line.lstrip().startswith("function "))
        self._command = bool(_BEFORE_COMMAND.fullmatch(token))
        self._command &= inner not in _TOKENS and (command or not token.isalpha())
        self._last = self._last if token[0] == "#" else token
        if token == _CLOSERS.get(inner) or (
            token == _COMPOUNDS.get(inner) and (command or inner == "[[")
        ):
            self._open.pop()
        elif token in _OPENERS:
            self._open += _OPENERS[token]
            self._apostrophe = line[start - 1 : start].isalpha()
        elif command and token in _COMPOUNDS and line[end : end + 1].isspace():
            self._open.append(token)
        elif token == "<<" and "((" not in self._open[-3:] and (word := _HEREDOC.match(line, end)):
            self._heredocs.append((re.sub(r"""['"\\]""", "", word[2]), bool(word[1])))
            return word.end()
        return end
