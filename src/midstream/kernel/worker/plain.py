"""Turns the values that code passes to a tool into JSON."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

MAX_DEPTH = 64
MAX_BRIEF = 24


def to_json(value: Any, depth: int, keeps: Callable[[Any], bool] | None = None) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > MAX_DEPTH:
        raise TypeError(f"it contains itself, or is nested over {MAX_DEPTH} deep.")
    if isinstance(value, dict):
        return {to_key(key): to_json(item, depth + 1, keeps) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [to_json(item, depth + 1, keeps) for item in value]
    return value if keeps and keeps(value) else to_json(simplify(value), depth + 1, keeps)


def to_key(key: object) -> str:
    plain = to_json(key, 0)
    return ", ".join(map(str, plain)) if isinstance(plain, list) else str(plain)


def is_a(value: object, module: str, *names: str) -> bool:
    """`isinstance`, without importing a module that the code has not."""
    kinds = (getattr(sys.modules.get(module), name, None) for name in names)
    return any(isinstance(kind, type) and isinstance(value, kind) for kind in kinds)


def simplify(value: Any) -> Any:
    """Take a value one step closer to JSON."""
    if is_a(value, "enum", "Enum"):
        return value.value
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas", "polars", "torch"):
        return simplify_array(value)
    if is_a(value, "datetime", "date", "time"):
        return value.isoformat()
    if is_a(value, "numbers", "Integral") or isinstance(value, int):
        return int(value)
    if is_a(value, "decimal", "Decimal") or is_a(value, "numbers", "Real"):
        return float(value)
    if isinstance(value, str) or is_a(value, "pathlib", "PurePath") or is_a(value, "uuid", "UUID"):
        return str(value)
    if is_a(value, "datetime", "timedelta"):
        return str(value)
    if isinstance(value, (set, frozenset)):
        numbers = all(isinstance(item, (int, float)) for item in value)
        return sorted(value) if numbers else sorted(value, key=str)
    if is_a(value, "_collections_abc", "Mapping"):
        return dict(value)
    if is_a(value, "_collections_abc", "MappingView") or is_a(value, "collections", "deque"):
        return list(value)
    if hasattr(type(value), "__dataclass_fields__"):
        fields = sys.modules["dataclasses"].fields(value)
        return {field.name: getattr(value, field.name) for field in fields}
    if hasattr(type(value), "model_dump"):
        return value.model_dump(mode="json")
    raise unfit(value)


def simplify_array(value: Any) -> Any:
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):
        return None
    if is_a(value, "pandas", "DataFrame", "Series"):
        index = value.index
        labelled = index.dtype.kind not in "iu" or index.name is not None
        if value.ndim == 1:
            return dict(value.items()) if labelled and index.is_unique else value.tolist()
        return (value.reset_index() if labelled else value).to_dict("records")
    if kind in ("Timestamp", "Timedelta", "Period", "Interval", "datetime64", "timedelta64"):
        return value.isoformat() if kind == "Timestamp" else str(value)
    if is_a(value, "numpy", "ndarray") and value.dtype.kind in "mM":
        return value.astype(str).tolist()  # Nanoseconds would come out as integers.
    for method in ("to_dicts", "tolist", "to_list"):
        if hasattr(type(value), method):
            return getattr(value, method)()
    raise unfit(value)


def unfit(value: object) -> TypeError:
    return TypeError(
        f"a value of type {type(value).__name__} is not JSON. Pass text, numbers, lists or dicts."
    )


def briefly(value: Any) -> str:
    """A number, truth value or short text as code would write it, or nothing for any other."""
    if is_a(value, "numpy", "bool_", "number") and type(value).__module__ == "numpy":
        value = value.item()
    if type(value) is float:
        return f"{value:.10g}"
    fits = type(value) in (bool, int) and abs(value) < 10**MAX_BRIEF
    return repr(value) if fits or (type(value) is str and len(value) <= MAX_BRIEF) else ""
