"""Short descriptions of values: what a model needs to use them, without their `repr`."""

from __future__ import annotations

import ast
import os
import traceback
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, repeat
from types import FunctionType, ModuleType
from typing import Any

from .cells import SOURCES
from .plain import is_a
from .proxies import binding_of
from .reading import parse
from .tracebacks import clip

MAX_NAMES = 8
MAX_KEYS = (24, 12, 6, 4)
"""At each depth."""
MAX_COLUMNS = 40
MAX_SAMPLED_COLUMNS = 16
MAX_TEXT = (80, 24, 24, 24, 24)
MAX_SHAPE = 1200


def variables(namespace: dict[str, Any]) -> dict[str, Any]:
    items = list(namespace.items())
    return {k: v for k, v in items if isinstance(k, str) and not (k[:2] == k[-2:] == "__")}


def involved(
    error: BaseException, text: str, namespace: dict[str, Any], tools: dict[str, Any]
) -> dict[str, str]:
    """The variables on the failing lines, innermost first, then the statement's others."""
    found: dict[str, Any] = {}
    steps = [
        s for s in traceback.walk_tb(error.__traceback__) if s[0].f_code.co_filename in SOURCES
    ]
    for frame, line in reversed(steps[-MAX_NAMES:]):
        source = "".join(SOURCES[frame.f_code.co_filename][(line or 1) - 1 : line])
        scope = {**namespace, **frame.f_locals}
        known = {*frame.f_code.co_names, *frame.f_code.co_varnames, *frame.f_code.co_freevars}
        for name in names_in(source) or [name for name in sorted(known) if name in source]:
            if name in scope:
                found.setdefault(name, scope[name])
    for name in names_in(text) if steps else ():
        if name in namespace:
            found.setdefault(name, namespace[name])
    shapes = {}
    for name, value in found.items():
        if name in tools and name in namespace and not binding_of(value):
            shapes[name] = f"{shape(value)}. It hides the tool {name}: `del {name}` brings it back"
        elif not issubclass(type(value), (ModuleType, type, FunctionType, type(len))):
            shapes[name] = shape(value)
    shapes = dict(islice(shapes.items(), MAX_NAMES))
    if isinstance(error, FileNotFoundError):
        with suppress(OSError):
            files = sorted(name for name in os.listdir() if not name.startswith("."))
            shapes["os.listdir()"] = (
                f"[{listing(list(map(repr, files[:MAX_COLUMNS])), len(files))}]"
            )
    return shapes


def names_in(source: str) -> list[str]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        nodes = ast.walk(parse(source.strip()))
        return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)]
    return []


def shape(value: object) -> str:
    try:
        return clip(describe(value, 0), MAX_SHAPE)
    except Exception:
        return type(value).__name__


def describe(value: Any, depth: int) -> str:
    kind = type(value).__name__
    if value is None:
        return "None"
    if type(value) in (str, bytes):
        size = MAX_TEXT[depth]
        text = repr(value) if len(value) <= size else f"{value[:size]!r}... ({len(value)} long)"
        return text if depth else f"{kind} {text}"
    if type(value) in (bool, int, float, complex, range):
        text = clip(repr(value), MAX_TEXT[0])
        return text if depth or kind == "range" else f"{kind} {text}"
    if depth == len(MAX_KEYS):
        return kind
    if isinstance(value, dict):
        return describe_dict(value, depth)
    for base in (list, tuple, set, frozenset, deque):
        if isinstance(value, base):
            return describe_items(value, base, depth)
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas", "polars", "torch"):
        return describe_array(value, depth)
    return describe_object(value, depth)


def listing(parts: list[str], total: int) -> str:
    return ", ".join(parts + [f"... {total - len(parts)} more"] * (total > len(parts)))


def describe_dict(value: dict[Any, Any], depth: int) -> str:
    parts: list[str] = []
    for key, item in islice(dict.items(value), MAX_KEYS[depth]):
        label = repr(key[:60]) if type(key) is str else describe(key, depth + 1)
        # Keys matter most, so once there is enough text the values give only their types.
        brief = sum(map(len, parts)) > MAX_SHAPE // (3 + 3 * depth)
        parts.append(f"{label}: {type(item).__name__ if brief else describe(item, depth + 1)}")
    text = f"{{{listing(parts, dict.__len__(value))}}}"
    return text if depth else f"{type(value).__name__} {text}"


def describe_items(value: Any, base: Any, depth: int) -> str:
    size = base.__len__(value)
    items = list(islice(base.__iter__(value), 5))
    if base is not tuple and any(isinstance(item, (dict, list, tuple)) for item in items):
        del items[1:]
    parts = [describe(item, depth + 1) for item in items] + ["..."] * (size > len(items))
    return f"{type(value).__name__} of {size}" + (f" [{', '.join(parts)}]" if size else "")


def describe_array(value: Any, depth: int) -> str:
    kind = type(value).__name__
    if kind == "DataFrame":
        found = islice(
            zip(value.columns, value.dtypes, samples(value, depth)), MAX_COLUMNS >> depth
        )
        parts = [f"{name!r}: {dtype}{sample}" for name, dtype, sample in found]
        columns = listing(parts, value.shape[1])
        index = [name for name in getattr(getattr(value, "index", None), "names", ()) if name]
        text = f"DataFrame of {value.shape[0]} rows, columns {{{columns}}}"
        return f"{text}, index {index}" if index else text
    if is_a(value, "pandas", "Series"):
        labels = listing([repr(label) for label in value.index[:5].tolist()], len(value))
        return f"Series {value.name!r} of {len(value)} {value.dtype}, index [{labels}]"
    if is_a(value, "numpy", "generic") or kind in ("Timestamp", "Timedelta"):
        return f"{kind} {clip(str(value), MAX_TEXT[depth])}"
    if kind == "DataFrameGroupBy":
        return f"{kind} over {describe_array(value.obj, depth)}"
    return (
        f"{kind} of shape {tuple(value.shape)}, {value.dtype}" if hasattr(value, "dtype") else kind
    )


def samples(frame: Any, depth: int) -> Iterator[str]:
    """The first row's texts, which show a number or a date that was not read as one."""
    rows, columns = frame.shape
    if depth or not rows or columns > MAX_SAMPLED_COLUMNS:
        return repeat("")
    row = frame.iloc[0] if is_a(frame, "pandas", "DataFrame") else frame.row(0)
    return (f" like {describe(cell, 1)}" if type(cell) is str else "" for cell in row)


def describe_object(value: Any, depth: int) -> str:
    kind = type(value)
    if isinstance(value, ModuleType):
        return f"module {value.__name__}"
    if isinstance(value, type):
        return f"class {value.__name__}"
    if binding := binding_of(value):
        return f"tool {binding['name']}"
    if kind is FunctionType:
        code = value.__code__
        return (
            f"function({', '.join(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])})"
        )
    if kind.__module__.partition(".")[0] in ("datetime", "decimal", "pathlib", "fractions"):
        return f"{kind.__name__} {clip(str(value), MAX_TEXT[0])}"
    with suppress(AttributeError):
        # Past any `__getattr__`, which could do anything.
        names = [name for name in object.__getattribute__(value, "__dict__") if name[:1] != "_"]
        if names:
            return f"{kind.__name__} with {listing(names[: MAX_KEYS[depth]], len(names))}"
    return kind.__name__
