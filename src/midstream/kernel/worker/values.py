"""What a forecast may touch: private copies of plain values, and operations without effects."""

from __future__ import annotations

import ast
import operator
import re
import weakref
from types import ModuleType
from typing import Any

from .forecastable import SCALARS, Unpredictable

CONTAINERS = (list, tuple, dict, set, frozenset)
PLAIN = frozenset(SCALARS + CONTAINERS)
TABLES = ("DataFrame", "Series")
MAX_COPIED = 100_000
MAX_SIZE = 100_000
"""Items in a range, and the largest number that may set the size of a result."""
WIDE = re.compile(r"[%:][^%:{}\s]{0,4}\d{6}|%[-+0#. ]*\*|:[^{}]*\{")
"""A format whose width is huge, or is not written out."""

CONSUMERS = {"list", "tuple", "set", "frozenset", "dict", "sorted", "sum", "min", "max"}
"""Built-in functions that use up the iterable that they are given."""
FUNCTIONS = CONSUMERS | {"len", "str", "repr", "int", "float", "bool", "abs", "round", "range"}
FUNCTIONS |= {"divmod", "ord", "chr", "any", "all"}
ITERATORS = {"enumerate", "zip", "reversed", "map"}
VIEWS = {"keys", "values", "items"}
MUTATORS = {"append", "extend", "insert", "pop", "remove", "reverse", "sort", "clear"}
MUTATORS |= {"update", "setdefault", "popitem", "add", "discard"}
READERS = {"get", "copy", "index", "count", "union", "intersection", "difference"}
READERS |= {name for name in dir(str) if name[0] != "_"} - {"encode", "format_map"}

BINARY = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Mod: "mod"}
BINARY |= {ast.FloorDiv: "floordiv", ast.Pow: "pow", ast.BitOr: "or", ast.BitAnd: "and"}
OPERATORS: dict[type, Any] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}

UNKNOWN: Any = object()
"""A plain value that depends on a result that is not back yet. No known variable is the same."""
PART: Any = object()
"""The same, but it may be a container that a known variable holds, so it must not be changed."""
OPAQUE: Any = object()
"""A variable that is not plain, or is too large to copy."""


class Copier:
    """Deep copies of plain values, which share what the originals share."""

    def __init__(self) -> None:
        self.copies: dict[int, tuple[Any, Any]] = {}
        self.count = 0

    def copy(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS:
            return value
        if id(value) not in self.copies:
            # Meeting this again before it is done, in a cycle or after a failure, gives up.
            self.copies[id(value)] = (value, OPAQUE)
            self.count += len(value) if kind in CONTAINERS else 0
            if kind not in CONTAINERS or self.count > MAX_COPIED:
                raise Unpredictable
            if kind is dict:
                copy = {self.copy(key): self.copy(item) for key, item in value.items()}
            else:
                copy = kind(map(self.copy, value))
            self.copies[id(value)] = (value, copy)
        if self.copies[id(value)][1] is OPAQUE:
            raise Unpredictable
        return self.copies[id(value)][1]


class NamespaceCopy:
    """The variables as they were when the running statement began.

    Those that it names are copied at once, and the others when a queued statement needs them. A
    forecast gets that far only if the running statement can change nothing but what was copied.
    """

    def __init__(self, namespace: dict[str, Any], tree: ast.AST) -> None:
        self.namespace = dict(namespace)
        self.builtins: dict[str, Any] = namespace["__builtins__"]
        self.copier = Copier()
        self.values: dict[str, Any] = {}
        self.finalised = {name for name, item in self.namespace.items() if has_finaliser(item)}
        """Variables that cannot be rebound without an effect, such as closing a file."""
        self.modules = {k: vars(v) for k, v in self.namespace.items() if type(v) is ModuleType}
        self.tables: dict[str, Any] = {}
        for name, item in self.namespace.items():
            if type(item) not in PLAIN:
                if type(item).__name__ in TABLES and type(item).__module__.startswith("pandas"):
                    self.tables[name] = weakref.ref(item)
                self.namespace[name] = OPAQUE  # Holding it would put off that effect.
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and node.id in self.namespace:
                self.get(node.id)

    def get(self, name: str) -> Any:
        if name in self.tables and name not in self.values:
            from .table_views import Frame

            table = self.tables[name]()
            self.values[name] = OPAQUE if table is None else Frame(table.copy(deep=False))
        if name not in self.values:
            try:
                self.values[name] = self.copier.copy(self.namespace[name])
            except (Unpredictable, RuntimeError):
                self.values[name] = self.namespace[name] = OPAQUE
        return self.values[name]


def has_finaliser(value: object) -> bool:
    return type(value) not in PLAIN and hasattr(type(value), "__del__")


def check_size(name: str, operands: list[Any]) -> None:
    """Refuse an operation whose result could be far larger than its operands."""
    numbers = [abs(item) for item in operands if type(item) is int]
    sizes = [len(item) for item in operands if type(item) in (str, bytes, list, tuple)]
    if name == "mul" and sizes:
        large = sizes[0] * max(numbers, default=1) > MAX_SIZE
    elif name in ("mul", "pow"):
        large = max(numbers, default=0) >> 256 > 0 or (name == "pow" and abs(operands[1]) > 256)
    elif name in ("mod", "format"):
        large = isinstance(operands[0], (str, bytes)) and bool(WIDE.search(str(operands[0])))
    elif name in ("replace", "join", "translate"):
        large = sizes[0] * max(sizes[1:], default=1) > 100 * MAX_SIZE if sizes else False
    else:
        padding = name in ("center", "ljust", "rjust", "zfill", "expandtabs", "round")
        large = padding and max(numbers[name == "round" :], default=0) > 1000
    if large:
        raise Unpredictable
