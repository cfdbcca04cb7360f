"""Compiles and runs the statements of one block."""

from __future__ import annotations
import __future__

import _ast as ast  # The `ast` module adds nothing that is needed here, and takes 2 ms.
import os
import re
import sys

from . import environment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType
    from typing import Any

CO_COROUTINE = 0x80
FUTURES = __future__.annotations.compiler_flag
SOURCES: dict[str, list[str]] = {}
"""The lines of every block so far, by file name."""
named: set[str] = set()
"""Every name that code has used since the variables were last saved."""


def names_in(code: CodeType) -> set[str]:
    inner = (names_in(each) for each in code.co_consts if type(each) is type(code))
    return set(code.co_names).union(*inner)


def remember(filename: str, lines: list[str]) -> None:
    """Let tracebacks, warnings and `inspect.getsource` show a block's lines."""
    import linecache

    SOURCES[filename] = lines
    linecache.cache[filename] = (0, None, lines, filename)


def parse(text: str, filename: str = "<statement>") -> ast.Module:
    flags = ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    tree: ast.Module = compile(text, filename, "exec", flags, dont_inherit=True)
    return tree


class Cell:
    def __init__(self) -> None:
        # Random, as functions that an earlier process saved bring their own file names.
        self.filename = f"<block {os.urandom(4).hex()}>"
        self.lines: list[str] = []
        self.flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self.value: object = None

    def run(self, text: str, line: int, namespace: dict[str, Any]) -> None:
        self.value = None
        own = re.split(r"\r\n?|\n", text)
        self.lines += ["\n"] * (line - 1 - len(self.lines))
        self.lines[line - 1 : line - 1 + len(own)] = [part + "\n" for part in own]
        remember(self.filename, self.lines)
        # The folder's cached listing may be older than a module that the code has just written.
        sys.path_importer_cache.pop(environment.WORKSPACE, None)
        if "import" in text and environment.is_loaded("reloading"):
            from .reloading import reload_changed

            reload_changed(text)
        modules = len(sys.modules)
        try:
            self.execute(self.parse("\n" * (line - 1) + text), line, namespace)
        finally:
            if len(sys.modules) != modules:
                from .reloading import note_new_modules

                note_new_modules(environment.WORKSPACE)

    def parse(self, text: str) -> ast.Module:
        try:
            return parse(text, self.filename)
        except SyntaxError:
            from .notebook import translate

            if (plain := translate(text)) == text:
                raise
        return parse(plain, self.filename)

    def execute(self, tree: ast.Module, line: int, namespace: dict[str, Any]) -> None:
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            evaluate(self.compile(tree, "exec"), namespace)
            return
        tree.body.pop()
        before = self.compile(tree, "exec") if tree.body else None
        expression = self.compile(ast.Expression(last.value), "eval")
        if before:
            evaluate(before, namespace)
        value = evaluate(expression, namespace)
        after = self.lines[(last.end_lineno or line) - 1].encode()[last.end_col_offset :]
        self.value = None if after.lstrip().startswith(b";") else value

    def compile(self, tree: Any, mode: str) -> CodeType:
        code: CodeType = compile(tree, self.filename, mode, self.flags, dont_inherit=True)
        self.flags |= code.co_flags & FUTURES
        named.update(names_in(code))
        return code

    def has_more_to_show(self) -> bool:
        return self.value is not None or environment.is_loaded("figures")

    def show(self) -> None:
        value, self.value = self.value, None
        if value is not None:
            environment.display(value)
        environment.show_figures()


def warm_up() -> None:
    """After a fork, each page is copied when it is first written. Do that while the host waits."""
    exec(compile(parse("x = str([1, 'a'])\nlen(x)"), "<statement>", "exec"), {})


def evaluate(code: CodeType, namespace: dict[str, Any]) -> object:
    if "asyncio" not in sys.modules and not code.co_flags & CO_COROUTINE:
        return eval(code, namespace)
    from .awaiting import evaluate

    return evaluate(code, namespace)
