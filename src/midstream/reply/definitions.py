"""Finds a `def` that would replace a tool. Small models write these, with invented data."""

import ast
import re
import warnings
from collections.abc import Collection, Iterator

_DEFINITION = re.compile(r"\b(?:def|class)\s+(\w+)")


def redefined(source: str, names: Collection[str]) -> str | None:
    """The first of `names` that this Python statement defines in the global scope."""
    if not any(match[1] in names for match in _DEFINITION.finditer(source)):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            defined = list(_global_definitions(ast.parse(source)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # The kernel's Python may be newer than ours.
        defined = re.findall(r"^(?:async\s+def|def|class)\s+(\w+)", source, re.MULTILINE)
    return next((name for name in defined if name in names), None)


def _global_definitions(node: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child.name
        else:
            yield from _global_definitions(child)
