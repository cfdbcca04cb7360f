"""Raises a tool's exception in the code, so that its own class, or any of its bases, catches it."""

from __future__ import annotations

import builtins
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

NAMED: dict[str, type] = {}
"""Our stand-ins for the classes that only the host has."""


def class_for(lineage: list[str]) -> type:
    """`lineage` names a class and then its bases, each as `module:name`."""
    if not lineage:
        return Exception
    if real := real_class(lineage[0]):
        return real
    if lineage[0] not in NAMED:
        found = [each for each in map(real_class, lineage[1:]) if each]
        base = class_for(lineage[1:])
        bases = (base, *[each for each in found if not issubclass(base, each)][:1])
        members = {"__module__": "builtins"}
        try:
            NAMED[lineage[0]] = type(name_of(lineage[0]), bases, members)
        except TypeError:  # Their layouts conflict.
            NAMED[lineage[0]] = type(name_of(lineage[0]), (base,), members)
    return NAMED[lineage[0]]


def name_of(kind: str) -> str:
    return kind.rpartition(":")[2]


def real_class(kind: str) -> type | None:
    """From the standard library, or from a package that the code has imported itself."""
    module, _, name = kind.rpartition(":")
    with suppress(Exception):
        top = module.partition(".")[0]
        if module and top in getattr(sys, "stdlib_module_names", ()):
            import_module(module)
        is_shared = module != "__main__" and not top.startswith("midstream")
        found = getattr(sys.modules[module] if module else builtins, name)
        if is_shared and issubclass(found, Exception):
            return found  # type: ignore[no-any-return]
    return None


def exception(kinds: list[str], message: str, details: dict[str, Any]) -> BaseException:
    kind = class_for(kinds)
    with suppress(Exception):
        if str(error := build(kind, message, details)) == message:
            return error
    # The message is final: the host's class may have made it from anything.
    members = {"__module__": kind.__module__, "__str__": lambda _: message}
    try:
        return build(type(kind.__name__, (kind,), members), message, details)
    except TypeError:  # An exception group cannot be made from a message.
        return Exception(message)


def build(kind: Any, message: str, details: dict[str, Any]) -> BaseException:
    error: BaseException = kind.__new__(kind)
    error.args = tuple(details.get("args", [message]))
    for name, value in details.get("attributes", {}).items():
        with suppress(AttributeError, TypeError):
            setattr(error, name, value)
    return error
