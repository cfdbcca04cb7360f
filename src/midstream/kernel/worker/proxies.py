"""The functions that stand for the host's tools, and the values that cross to them."""

from __future__ import annotations

import sys
from keyword import iskeyword

from .plain import is_a, to_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    Caller = Callable[[str, dict[str, Any], int | None], Any]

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

            # Failing afterwards would lose the result, and the fixed code would repeat the effect.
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
    if name == "final_answer" and len(args) > 1:
        args = (list(args),)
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
            arguments[key] = to_json(value, 0, kept.keeps)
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
