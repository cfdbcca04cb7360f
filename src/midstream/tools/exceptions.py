"""Describes a tool's exception, so that code can catch it by its class and read its details."""

import builtins
import inspect
import re
from collections.abc import Callable
from typing import Any

from midstream.store.scrub import Scrubber
from midstream.text import MESSAGE_CHARS
from midstream.tools.introspection import innermost

_OS_ERROR = ("errno", "strerror", "filename", "filename2")
_MOST_ITEMS = 50


def lineage(kind: type) -> tuple[str, ...]:
    """The class and its bases. Any but a built-in one has its module in front."""
    return tuple(
        each.__name__ if each.__module__ == "builtins" else f"{each.__module__}:{each.__name__}"
        for each in kind.__mro__
        if issubclass(each, Exception)
    )


def details(error: Exception) -> dict[str, Any]:
    """Its arguments and attributes, as far as they are small plain values, without secrets."""
    named = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    if isinstance(error, OSError):
        named |= {name: value for name in _OS_ERROR if (value := getattr(error, name)) is not None}
        named |= {name: str(named[name]) for name in _OS_ERROR[2:] if name in named}
    found: dict[str, Any] = {"attributes": {k: v for k, v in named.items() if _is_plain(v)}}
    if _is_plain(error.args):
        found["args"] = error.args
    return dict(Scrubber().value(found))


def _is_plain(value: Any, depth: int = 0) -> bool:
    if isinstance(value, str):
        return len(value) <= MESSAGE_CHARS
    if isinstance(value, dict | list | tuple):
        parts = [*value, *value.values()] if isinstance(value, dict) else value
        return (
            depth < 3 and len(value) <= _MOST_ITEMS and all(_is_plain(p, depth + 1) for p in parts)
        )
    return value is None or isinstance(value, int | float)


def documented(function: Callable[..., Any]) -> tuple[type[Exception], ...]:
    """The exception classes that its docstring names, apart from Python's own."""
    source = inspect.unwrap(innermost(function))
    names = getattr(source, "__globals__", {})
    words = dict.fromkeys(re.findall(r"\b[A-Z]\w+", source.__doc__ or ""))
    found = (names.get(word) for word in words if not hasattr(builtins, word))
    return tuple(each for each in found if isinstance(each, type) and issubclass(each, Exception))
