"""The functions that stand for the host's tools, and the values that cross to them."""

from __future__ import annotations

import sys
from keyword import iskeyword

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Caller = Callable[[str, dict[str, Any], int | None], Any]

MAX_DEPTH = 64
LIBRARIES = ("numpy", "pandas", "polars", "pyarrow", "geopandas")
EXACT = "\0exact"
"""Among a call's arguments: the names of those that are packed, as JSON cannot hold them."""
STAND_INS: dict[tuple[str, ...], object] = {}


def make(binding: dict[str, Any], call: Caller, block: int | None) -> Callable[..., Any]:
    def proxy(*args: Any, **keywords: Any) -> Any:
        if binding.get("file"):
            from .toolbox import function

            return function(binding)(*args, **keywords)
        # Nothing is awaited without asyncio. An answer ends the statement before its `await`.
        if "asyncio" in sys.modules and binding["name"] != "final_answer":
            from .awaited import advice, is_awaited

            # Failing afterwards would lose the result, and the mended code would repeat the effect.
            if (caller := sys._getframe().f_back) and is_awaited(proxy, caller):
                raise TypeError(f"{binding['name']}() did not run. {advice(binding['name'])}")
        return call(binding["name"], bind(binding, args, keywords), block)

    # `inspect` takes the signature from `__wrapped__`, and is too slow to import for it here.
    vars(proxy).update(binding=binding, __wrapped__=stand_in(tuple(binding["parameters"])))
    proxy.__name__ = proxy.__qualname__ = binding["name"]
    proxy.__doc__, proxy.__module__ = binding["doc"], "builtins"
    return proxy


def stand_in(parameters: tuple[str, ...]) -> object:
    if parameters not in STAND_INS:
        names = [name for name in parameters if name.isidentifier() and not iskeyword(name)]
        STAND_INS[parameters] = eval(f"lambda {', '.join(names)}: None")
    return STAND_INS[parameters]


def binding_of(value: object) -> dict[str, Any] | None:
    """What a proxy was made from, or `None` for anything else."""
    if type(value) is type(make) and getattr(value, "__globals__", None) is globals():
        return vars(value).get("binding")
    return None


def bind(binding: dict[str, Any], args: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    name, parameters = binding["name"], binding["parameters"]
    if binding.get("rest") and len(args) > len(parameters):
        args, keywords = (
            args[: len(parameters)],
            {**keywords, binding["rest"]: args[len(parameters) :]},
        )
    if len(args) > len(parameters):
        raise TypeError(
            f"{name}({', '.join(parameters)}) takes {len(parameters)} positional"
            f" argument{'s' * (len(parameters) != 1)}, but got {len(args)}"
        )
    arguments = dict(zip(parameters, args))
    for key, value in keywords.items():
        if key in arguments:
            raise TypeError(f"{name}() got multiple values for argument {key!r}")
        arguments[key] = value
    wanted = dict(binding.get("exact", ()))
    for key, value in list(arguments.items()):
        try:
            kept = Kept(key in wanted or "*" in wanted)
            arguments[key] = to_json(value, 0, kept)
            if kept.any:
                from .transfer import pack

                arguments[key] = pack(arguments[key])
                arguments.setdefault(EXACT, []).append(key)
        except TypeError as error:
            raise TypeError(f"{name}() cannot take this as {key!r}: {error}") from None
    return arguments


class Kept:
    """Picks the parts of an argument that stay as they are. A table must be wanted."""

    def __init__(self, wanted: bool) -> None:
        self.wanted, self.any = wanted, False

    def keeps(self, value: Any) -> bool:
        if is_a(value, "decimal", "Decimal"):
            keeps = self.wanted or (value.is_finite() and type(value)(repr(float(value))) != value)
        elif self.wanted and type(value).__module__.partition(".")[0] in LIBRARIES:
            from .tables import form_of

            keeps = bool(form_of(value)) or (
                is_a(value, "numpy", "ndarray") and not value.dtype.hasobject
            )
        else:
            keeps = (
                isinstance(value, (bytes, bytearray, memoryview))
                or is_a(value, "PIL.Image", "Image")
                or is_a(value, "matplotlib.figure", "Figure")
            )
        self.any |= keeps
        return keeps


def to_json(value: Any, depth: int, kept: Kept | None = None) -> Any:
    if value is None or type(value) in (str, int, float, bool):
        return value
    if depth > MAX_DEPTH:
        raise TypeError(f"it contains itself, or is nested over {MAX_DEPTH} deep.")
    if isinstance(value, dict):
        return {to_key(key): to_json(item, depth + 1, kept) for key, item in value.items()}
    if isinstance(value, (list, tuple, range)):
        return [to_json(item, depth + 1, kept) for item in value]
    return value if kept and kept.keeps(value) else to_json(simplify(value), depth + 1, kept)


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
