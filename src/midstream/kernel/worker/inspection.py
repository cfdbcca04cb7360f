"""Compares a statement with the live objects before it runs, and runs none of the model's code."""

from __future__ import annotations

import ast
import os
import re
import sys
from abc import ABCMeta
from collections.abc import Iterator
from inspect import CO_VARKEYWORDS, getattr_static
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from .proxies import binding_of
from .reading import offset_in, parse

UNKNOWN = object()
MOST_CHOICES = 2000
KEEPS_COLUMNS = {"copy", "drop_duplicates", "dropna", "fillna", "groupby", "head", "sort_values"}
TAKES_COLUMNS = {"groupby": "by", "sort_values": "by", "dropna": "subset"}
LIBRARIES = {"collections", "csv", "datetime", "json", "math", "re", "statistics"}
LIBRARIES |= {"numpy", "pandas", "polars", "scipy", "sklearn", "statsmodels"}
PLAIN = (bool, int, float, str, bytes, list, tuple, set, frozenset, dict, type(None))
PURE_BUILTINS = "abs all any bool dict enumerate float format int isinstance len list max min print"
PURE_BUILTINS += " range repr reversed round set sorted str sum tuple type zip"
CHANGES = re.compile(
    r"to_(?!datetime|dict|frame|list|numeric|numpy|string|timedelta)\w+|(save|dump|write|sink|set)\w*"
    r"|add|append|clear|discard|extend|fill|insert|partial_fit|pop\w*|put|remove|resize|reverse"
    r"|seed|shuffle|sort|tofile|update|read_sql\w*|eval|pipe|inplace|out|file"
)
# Whether these run depends on a condition, or they bind names of their own.
CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.Lambda, ast.GeneratorExp)
CONDITIONAL += (ast.ListComp, ast.SetComp, ast.DictComp)  # type: ignore[assignment]


def inspect(text: str, scope: dict[str, Any]) -> dict[str, Any]:
    """The names that cannot be right, and whether a failure would leave everything as it was."""
    try:
        tree = parse(text)
    except (SyntaxError, ValueError):
        return {"faults": [], "harmless": not text.startswith(("!", "%"))}
    nodes = list(ast.walk(tree))
    if len(tree.body) != 1 or any(isinstance(n, (ast.NamedExpr, ast.Await)) for n in nodes):
        return {"faults": [], "harmless": False}
    used = [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    scope = {name: ordinary(scope[name]) for name in used if name in scope}
    own = any(is_own_function(scope.get(name)) for name in used)
    faults = [] if own else sorted(Inspector(text, scope).faults(tree), key=lambda each: each[0])
    words = [getattr(n, "attr", None) or getattr(n, "arg", None) or "" for n in nodes]
    harmless = all(is_inert(name, scope) for name in used) and not any(
        map(CHANGES.fullmatch, words)
    )
    simple = isinstance(tree.body[0], (ast.Assign, ast.Expr, ast.Import, ast.ImportFrom))
    return {"faults": faults[:1], "harmless": harmless and simple and imports_libraries(tree)}


def ordinary(value: object) -> Any:
    """Even a static look at a class runs its metaclass, if that has methods of its own."""
    kinds = type(type(value)), type(value) if issubclass(type(value), type) else type
    return value if all(kind is type or kind is ABCMeta for kind in kinds) else UNKNOWN


def imports_libraries(tree: ast.Module) -> bool:
    """A workspace's module may do anything before it fails."""
    first: Any = tree.body[0]
    if not isinstance(first, (ast.Import, ast.ImportFrom)):
        return True
    names = [first.module] if isinstance(first, ast.ImportFrom) else [x.name for x in first.names]
    return all((name or "").partition(".")[0] in LIBRARIES for name in names)


def is_own_function(value: object) -> bool:
    return type(value) is FunctionType and value.__module__ == "__main__"


def is_inert(name: str, scope: dict[str, Any]) -> bool:
    """Whether it is plain data, or part of a library that only computes."""
    value = scope.get(name)
    if type(value) in PLAIN or (name == "final_answer" and binding_of(value)):
        return True
    if type(value) is ModuleType:
        home = vars(value).get("__name__")
    elif type(value) in (type, FunctionType, BuiltinFunctionType):
        home = value.__module__
    else:
        home = getattr_static(
            value if issubclass(type(value), type) else type(value), "__module__", ""
        )
    if home == "builtins":
        return name in PURE_BUILTINS.split()
    return type(home) is str and home.partition(".")[0] in LIBRARIES


def is_frame(value: object) -> bool:
    modules = (sys.modules.get(name) for name in ("pandas", "polars"))
    return any(type(value) is vars(module).get("DataFrame") for module in modules if module)


class Inspector:
    """Finds faults. Each is where it starts, its kind, the name as written, and the real ones."""

    def __init__(self, text: str, scope: dict[str, Any]) -> None:
        self.text, self.scope = text, scope

    def faults(self, node: ast.AST) -> Iterator[list[Any]]:
        if isinstance(node, CONDITIONAL):
            return
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Load):
            yield from self.in_subscript(node)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            start = offset_in(self.text, node.end_lineno or 1, node.end_col_offset or 0) - len(
                node.attr
            )
            yield from self.fault(start, "attribute", node.attr, self.attributes(node.value))
        elif isinstance(node, ast.Call):
            yield from self.in_call(node)
        for child in ast.iter_child_nodes(node):
            yield from self.faults(child)

    def in_subscript(self, node: ast.Subscript) -> Iterator[list[Any]]:
        owner, key = node.value, node.slice
        if isinstance(owner, ast.Attribute) and owner.attr == "loc" and isinstance(key, ast.Tuple):
            owner, key = owner.value, key.elts[-1]
        value = self.value(owner)
        yield from self.in_texts(key, list(value) if type(value) is dict else self.columns(owner))

    def in_call(self, node: ast.Call) -> Iterator[list[Any]]:
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        known = self.keywords(self.value(node.func))
        for each in node.keywords:
            if each.arg:
                start = offset_in(self.text, each.lineno, each.col_offset)
                yield from self.fault(start, "keyword", each.arg, known)
        if isinstance(node.func, ast.Attribute) and name in TAKES_COLUMNS:
            given = [each.value for each in node.keywords if each.arg == TAKES_COLUMNS[name]]
            for each_node in given or node.args[: name != "dropna"]:
                yield from self.in_texts(each_node, self.columns(node.func.value))
        modes = [*node.args[1:2], *(each.value for each in node.keywords if each.arg == "mode")]
        opens = name == "open" and all(getattr(x, "value", "") in ("r", "rb") for x in modes)
        reads = re.fullmatch("read_(csv|excel|parquet|table)|load_workbook", name)
        if node.args and ((opens and isinstance(node.func, ast.Name)) or reads):
            yield from self.in_texts(node.args[0], paths_beside(getattr(node.args[0], "value", 0)))

    def in_texts(self, node: ast.AST, known: list[Any]) -> Iterator[list[Any]]:
        for each in node.elts if isinstance(node, ast.List) else [node]:
            if isinstance(each, ast.Constant) and type(each.value) is str:
                start = offset_in(self.text, each.lineno, each.col_offset) + 1
                yield from self.fault(start, "text", each.value, known)

    def fault(self, start: int, kind: str, written: str, known: list[Any]) -> Iterator[list[Any]]:
        names = [each for each in known[: MOST_CHOICES + 1] if type(each) is str]
        # Before Python 3.12, positions inside an f-string can be wrong.
        placed = self.text.startswith(written, start)
        if placed and 0 < len(known) <= MOST_CHOICES and written not in names:
            yield [start, kind, written, names]

    def value(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Name):
            return self.scope.get(node.id, UNKNOWN)
        if isinstance(node, ast.Attribute) and (owner := self.value(node.value)) is not UNKNOWN:
            found = ordinary(getattr_static(owner, node.attr, UNKNOWN))
            is_computed = hasattr(type(found), "__get__") and type(found) is not FunctionType
            return UNKNOWN if is_computed else found
        if isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Constant):
            owner, key = self.value(node.value), node.slice.value
            if type(owner) is dict:
                return ordinary(owner.get(key, UNKNOWN))
            if type(owner) is list and type(key) is int and key < len(owner):
                return ordinary(owner[key])
        return UNKNOWN

    def columns(self, node: ast.AST) -> list[Any]:
        """Those of a frame, also through the filters and methods that keep them."""
        if isinstance(node, ast.Subscript) and isinstance(node.slice, (ast.Compare, ast.BinOp)):
            return self.columns(node.value)
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in KEEPS_COLUMNS:
            return self.columns(node.func.value)  # type: ignore[attr-defined]
        if not is_frame(frame := self.value(node)):
            return []
        names = list(frame.columns)
        levels = [each for each in getattr(getattr(frame, "index", None), "names", ()) if each]
        return names + levels if all(type(each) is str for each in names) else []

    def attributes(self, node: ast.AST) -> list[Any]:
        value = self.value(node)
        if value is UNKNOWN or issubclass(type(value), type):
            return []
        names = [name for kind in type(value).__mro__ for name in vars(kind)]
        if type(own := getattr_static(value, "__dict__", None)).__name__.endswith("_descriptor"):
            names += own.__get__(value)
        if is_frame(value):
            return list(dict.fromkeys([*names, *self.columns(node)]))
        is_dynamic = "__getattr__" in names or is_own_function(
            getattr_static(value, "__getattribute__")
        )
        return [] if is_dynamic else list(dict.fromkeys(names))

    def keywords(self, callee: object) -> list[Any]:
        if issubclass(type(callee), type) and getattr_static(callee, "__new__") is object.__new__:
            callee = getattr_static(callee, "__init__")
        if type(callee) is not FunctionType or callee.__code__.co_flags & CO_VARKEYWORDS:
            return []
        code = callee.__code__
        names = code.co_varnames[
            code.co_posonlyargcount : code.co_argcount + code.co_kwonlyargcount
        ]
        return [name for name in names if name != "self"]


def paths_beside(path: object) -> list[Any]:
    """If there is no such file, those in its folder, or else in this one."""
    if type(path) is not str or "\0" in path or re.search(r"[*:~]", path) or os.path.exists(path):
        return []
    folder = os.path.dirname(path) if os.path.isdir(os.path.dirname(path)) else ""
    return [os.path.join(folder, name) for name in sorted(os.listdir(folder or "."))]
