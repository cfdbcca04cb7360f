"""Rewrites a run's program so that it no longer depends on that run's values.

A literal that the task spelled out becomes a parameter. One that the model copied from a tool's
result becomes a path into that result. Nothing here runs any code.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from midstream.reuse.runs import UNKNOWN, PastRun, PastStatement

_MOST_CHARS = 20_000
_MOST_DEPTH = 6


@dataclass
class Program:
    values: dict[str, Any] = field(default_factory=dict)
    """Each parameter, with the value that it had in this run."""
    statements: list[ast.stmt] = field(default_factory=list)
    shown: list[str] = field(default_factory=list)
    """The variables that stand for what it printed."""


def lift(run: PastRun) -> Program:
    """Empty if the run is not plain Python of a usual size."""
    done = [each for each in run.statements if each.status == "done"]
    if not run.is_python or sum(len(each.source) for each in done) > _MOST_CHARS:
        return Program()
    try:
        with warnings.catch_warnings(action="ignore"):
            trees = [ast.parse(each.source) for each in done]
        lifter = _Lifter(run, ast.Module([x for tree in trees for x in tree.body], []))
        for statement, tree in zip(done, trees, strict=True):
            for node in tree.body:
                lifter.add(node, statement)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return Program()
    return lifter.program


def spelling(value: object) -> re.Pattern[str]:
    """Finds the value in a task, as whole words."""
    number = isinstance(value, float) and value.is_integer()
    text = re.escape(f"{value:.0f}") + r"(\.0+)?" if number else re.escape(str(value))
    return re.compile(rf"(?<![\w.@]){text}(?![\w@]|\.\w)", re.IGNORECASE)


def names_in(node: ast.AST, context: type[ast.expr_context] = ast.expr_context) -> set[str]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return {each.id for each in found if isinstance(each.ctx, context)}


class _Lifter(ast.NodeTransformer):
    def __init__(self, run: PastRun, whole: ast.Module) -> None:
        self.program, self._run, self._taken = Program(), run, names_in(whole)
        self._constants = _constants(whole)
        self._results: list[tuple[int, str, Any]] = []
        """Each tool result that a variable holds, with the step in which it came."""
        self._step = 0

    def add(self, node: ast.stmt, origin: PastStatement) -> None:
        self._step = origin.step
        for each in self._named(node):
            match each := self.visit(each):
                case ast.Assign([ast.Name(name)], ast.Name(same)) if name == same:
                    continue
            self.program.statements.append(each)
            rebound = names_in(each, ast.Store)
            self._results = [x for x in self._results if x[1] not in rebound]
            match each:
                case ast.Assign([ast.Name(name)], ast.Call(ast.Name(tool))):
                    made = [call.result for call in origin.calls if call.tool == tool]
                    if len(made) == 1 and made[0] is not UNKNOWN:
                        self._results.append((origin.step, name, made[0]))

    def _named(self, node: ast.stmt) -> Iterator[ast.stmt]:
        """What a statement only showed gets a name, so that later ones can refer to it."""
        match node:
            case ast.Expr(ast.Call(ast.Name("print"), values)):
                shown = [each for each in values if names_in(each)]
            case ast.Expr(ast.Call(ast.Name(name)) as value) if name != "final_answer":
                shown = [value]
            case ast.Expr(ast.Name() | ast.Subscript() | ast.BinOp() as value):
                shown = [value]
            case _:
                yield node
                return
        for each in shown:
            if isinstance(each, ast.Name):
                self.program.shown.append(each.id)
            else:
                self.program.shown.append(name := self._fresh("result"))
                yield ast.Assign([ast.Name(name, ast.Store())], each, lineno=1)

    def visit_Expr(self, node: ast.Expr) -> ast.stmt:
        self.generic_visit(node)
        match node.value:
            case ast.Call(ast.Name("final_answer"), [value], []):
                return ast.Return(value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(value)) if self._was_said(value):
                self._parameter(value, name)
        return self.generic_visit(node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """A key or an index belongs to the data's shape, even if the task has that word too."""
        node.value = self.visit(node.value)
        if not isinstance(node.slice, ast.Constant | ast.UnaryOp | ast.Slice):
            node.slice = self.visit(node.slice)
        return node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                part.value = self.visit(part.value)
        return node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        if copied := self._copied(node):
            return copied
        node.values = list(map(self.visit, node.values))
        return node

    def visit_List(self, node: ast.List) -> ast.AST:
        return self._copied(node) or self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if self._was_said(node.value):
            return ast.Name(self._parameter(node.value, "value"), ast.Load())
        return self._copied(node) or node

    def _was_said(self, value: object) -> bool:
        is_plain = type(value) in (str, int, float) and re.search(r"\w", str(value))
        return bool(is_plain and spelling(value).search(self._run.task))

    def _parameter(self, value: Any, otherwise: str) -> str:
        """It is named for the first tool argument that had this value."""
        values = self.program.values
        if known := [name for name, each in values.items() if repr(each) == repr(value)]:
            return known[0]
        keys = (k for call in self._run.calls for k, v in call.arguments.items() if v == value)
        wish = next(keys, otherwise)
        # A variable that only ever held this value can become the parameter.
        is_free = self._constants.get(wish) == repr(value) and wish not in values
        values[name := wish if is_free else self._fresh(wish)] = value
        return name

    def _copied(self, node: ast.expr) -> ast.expr | None:
        """The path to this literal in the latest result that the model had seen."""
        try:
            wanted = json.dumps(value := ast.literal_eval(node))
        except (ValueError, TypeError):
            return None
        if not value or value == 1:  # These are in nearly any result.
            return None
        for step, name, result in reversed(self._results):
            if step < self._step and (paths := list(_paths(result, wanted))):
                path: ast.Expression = ast.parse(name + min(paths, key=len), mode="eval")
                return path.body
        return None

    def _fresh(self, wish: str) -> str:
        numbered = (f"{wish}_{n}" if n > 1 else wish for n in range(1, len(self._taken) + 2))
        self._taken.add(name := next(each for each in numbered if each not in self._taken))
        return name


def _constants(whole: ast.Module) -> dict[str, str]:
    """The variables that are only ever set to one literal, each with its text."""
    given: dict[str, set[str]] = {}
    for statement in whole.body:
        for name in names_in(statement, ast.Store):
            text = ast.unparse(statement.value) if isinstance(statement, ast.Assign) else ""
            given.setdefault(name, set()).add(text)
    return {name: texts.pop() for name, texts in given.items() if len(texts) == 1}


def _paths(data: Any, wanted: str, depth: int = 0) -> Iterator[str]:
    if json.dumps(data) == wanted:
        yield ""
    elif isinstance(data, dict | list) and depth < _MOST_DEPTH:
        for key, item in data.items() if isinstance(data, dict) else enumerate(data):
            index = -1 if key and key == len(data) - 1 else key
            yield from (f"[{index!r}]{rest}" for rest in _paths(item, wanted, depth + 1))
