"""Finds the values in a run that belong to its task, and gives each a name."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from midstream.learn.episodes import Action, Episode
from midstream.runtime.builtins import FINAL_ANSWER
from midstream.util.names import identifier

PLACEHOLDER = re.compile(r"\{\w+\}")
_LONGEST_VALUE = 2_000
_SHAPES = re.compile(
    r"""(?<!\w)["“'‘`](?P<text>[^"“”'‘’`\n]{1,200})["”'’`](?!\w)"""
    r"|(?<![\w.+-])(?:(?P<email>[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<number>\d+(?:[.,]\d+)*)(?![\w:/-]|\.\w)"
    r"|(?P<file>[\w/-]{1,200}\.[a-z]\w{1,6})(?!\w)"
    r"|(?P<id>(?=[\w-]{0,64}\d)\w+(?:[:/-]\w+)*))"
    r"|(?<=[^.!?\n] )(?P<name>[A-Z]\w{2,}(?: [A-Z]\w+)*)"
)
_LIKE_AN_ID = re.compile(r"[\d@]")
_PROSE = re.compile(r"(?:\S+\s+){7,}\S*[.!?]\s*")


class Variables:
    """A value is the task's if the person wrote it, or a tool got it as prose or from a result.

    What an environment shows is mostly its constant furniture, so there only ids count.
    """

    def __init__(self, episode: Episode, actions: Sequence[Action]) -> None:
        self.names: dict[str, str] = {}
        """By the value, in lower case."""
        self._said = "\n".join([episode.task, *episode.said])
        self._in_a_world = bool(episode.scope)
        seen = [episode.start]
        kept = set(map(id, actions))
        for action in episode.actions:
            if id(action) in kept:
                self._add_literals(action, seen)
            seen.append(action.seen)
        code = "\n".join(action.code for action in actions)
        for found in _SHAPES.finditer(self._said):
            kind = str(found.lastgroup)
            if kind != "name" or _holds(code, found[kind]):
                self._add(found[kind], kind)

    def keep(self, values: Collection[str]) -> None:
        """These turned out to be the same for every task."""
        self.names = {value: name for value, name in self.names.items() if value not in values}
        vars(self).pop("_pattern", None)

    def in_text(self, text: str) -> str:
        if not self.names:
            return text
        return self._pattern.sub(lambda m: f"{{{self.names.get(m[0].lower(), 'value')}}}", text)

    def in_code(self, action: Action) -> str:
        """Only literals change, so a key or an index that the task happens to hold stays."""
        if action.language != "python":
            return self.in_text(action.code)
        lines = action.code.encode(errors="replace").splitlines(keepends=True)
        code = b"".join(lines)
        places = [
            (
                sum(map(len, lines[: node.lineno - 1])) + node.col_offset,
                sum(map(len, lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0),
                self._replacement(node, name),
            )
            for node, name in _literals(action.code)
        ]
        for start, end, whole in sorted(places, reverse=True):
            new = whole or self.in_text(code[start:end].decode())
            code = code[:start] + new.encode() + code[end:]
        return code.decode()

    def _replacement(self, node: ast.Constant | ast.JoinedStr, name: str) -> str:
        """For a literal that is one value as a whole, however it was escaped."""
        if name == FINAL_ANSWER:
            return "{answer}"
        if isinstance(node, ast.Constant) and (known := self.names.get(str(node.value).lower())):
            return f'"{{{known}}}"' if isinstance(node.value, str) else f"{{{known}}}"
        return ""

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        longest_first = sorted(self.names, key=len, reverse=True)
        return _whole("|".join(map(re.escape, longest_first)))

    def _add_literals(self, action: Action, seen: Sequence[str]) -> None:
        for node, name in _literals(action.code) if action.language == "python" else ():
            if not isinstance(node, ast.Constant) or name == FINAL_ANSWER:
                continue
            value = str(node.value)
            if not 0 < len(value) <= _LONGEST_VALUE or not any(map(str.isalnum, value)):
                continue
            passed = [key for key, given in action.arguments if given == node.value]
            is_text = isinstance(node.value, str)
            is_data = (passed or (is_text and action.arguments)) and not self._in_a_world
            is_id = _LIKE_AN_ID.search(value) and (passed or is_text)
            copied = (is_data or is_id) and any(_holds(each, value) for each in seen)
            if copied or _holds(self._said, value) or (passed and _PROSE.fullmatch(value)):
                self._add(value, next(iter(passed), name) or _kind(value))

    def _add(self, value: str, name: str) -> None:
        if value.lower() not in self.names:
            taken, stem = set(self.names.values()), identifier(name)
            numbered = (f"{stem}_{number}" for number in range(2, len(taken) + 3))
            free = next(each for each in (stem, *numbered) if each not in taken)
            self.names[value.lower()] = free


def _kind(value: str) -> str:
    found = _SHAPES.fullmatch(value)
    return str(found.lastgroup) if found else "value"


def _whole(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w{{])(?<!\d\.)(?:{pattern})(?!\w|\.\d)", re.IGNORECASE)


def _holds(text: str, value: str) -> bool:
    return value.lower() in text.lower() and bool(_whole(re.escape(value)).search(text))


def _literals(code: str) -> list[tuple[ast.Constant | ast.JoinedStr, str]]:
    """Each string and number, with the name that the code gives it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return list(_below(ast.parse(code), ""))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _below(node: ast.AST, name: str) -> Iterator[tuple[ast.Constant | ast.JoinedStr, str]]:
    match node:
        case ast.Constant(value) if type(value) in (str, int, float):
            yield node, name
        case ast.JoinedStr():
            yield node, ""
        case ast.Subscript(value, ast.Constant() | ast.UnaryOp() | ast.Slice()):
            yield from _below(value, "")
        case ast.Call(ast.Attribute(value, "get"), [ast.Constant(), *_]):
            yield from _below(value, "")
        case ast.Call(ast.Name(called), [ast.Constant() as value]) if called == FINAL_ANSWER:
            yield value, FINAL_ANSWER
        case ast.Assign([ast.Name(target)], value) | ast.keyword(str(target), value):
            yield from _below(value, target)
        case ast.Dict(keys, values):
            for key, value in zip(keys, values, strict=True):
                yield from _below(value, str(key.value) if isinstance(key, ast.Constant) else "")
        case _:
            inherited = name if isinstance(node, ast.List | ast.Tuple) else ""
            for child in ast.iter_child_nodes(node):
                yield from _below(child, inherited)
