"""Reads the model's code apart from running it."""

from __future__ import annotations

import ast
import warnings
from itertools import islice
from opcode import opname
from types import CodeType, FrameType
from typing import Any

from . import cells

FILENAME = "<reread>"
# The code is warned of such things as "\d" when it runs, and once is enough.
warnings.filterwarnings("ignore", module=FILENAME)


def parse(text: str) -> ast.Module:
    return cells.parse(text, FILENAME)


def source_of(code: CodeType) -> str:
    """The block that it is part of, so far. Empty if the model did not write it."""
    return "".join(cells.SOURCES.get(code.co_filename, ()))


def calls_in(text: str) -> list[ast.Call]:
    return [node for node in ast.walk(parse(text)) if isinstance(node, ast.Call)]


def under_way(calls: list[Any], code: CodeType, offset: int, line: int) -> list[ast.Call]:
    """The call that an instruction makes or, before Python 3.11, all those on its line."""
    while opname[code.co_code[offset]] == "CACHE":
        offset -= 2
    if "CALL" not in opname[code.co_code[offset]]:
        return []
    if not hasattr(code, "co_positions"):
        return [call for call in calls if call.lineno <= line <= call.end_lineno]
    _, end, _, column = next(islice(code.co_positions(), offset // 2, None))
    return [call for call in calls if (call.end_lineno, call.end_col_offset) == (end, column)]


def last_name(node: ast.expr) -> str | None:
    return getattr(node, "attr", None) or getattr(node, "id", None)


def resolved(node: ast.expr, frame: FrameType) -> Any:
    """What a dotted name stands for. `None` where only running it would tell."""
    if isinstance(node, ast.Attribute):
        from .apis import member

        owner = resolved(node.value, frame)
        return None if owner is None else member(owner, node.attr)
    if isinstance(node, ast.Constant):
        return node.value
    if isinstance(node, ast.Name):
        for scope in (frame.f_locals, frame.f_globals, frame.f_builtins):
            if node.id in scope:
                return scope[node.id]
    return None


def offset_in(text: str, line: Any, column: Any) -> int:
    """A node's position as an index into its source. `ast` counts columns in UTF-8 bytes."""
    lines = text.split("\n")
    before = sum(len(each) + 1 for each in lines[: line - 1])
    return before + len("".join(lines[line - 1 : line]).encode()[:column].decode(errors="ignore"))
