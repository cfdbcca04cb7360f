"""After a library or a tool was misused: its real signature, or the nearest real names."""

from __future__ import annotations

import ast
import builtins
import re
import sys
from collections.abc import Callable
from difflib import get_close_matches
from traceback import walk_tb
from types import FrameType, FunctionType, ModuleType
from typing import Any

from . import awaited
from .apis import is_of, lineage, member, signature, summary, unwrapped
from .cells import SOURCES
from .proxies import binding_of
from .reading import calls_in, last_name, resolved, source_of, under_way

MAX_NAMES = 3
MISSING = re.compile(
    r"(?:module '(?P<module>[\w.]+)'|type object '(?P<type>[\w.]+)'|'(?P<instance>[\w.]+)' object)"
    r" has no attribute '(?P<name>\w+)'"
)
NOT_IMPORTED = re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'")
CALLED = re.compile(r"(?:(\w+)\.)?(\w+)\(\)")
name_of = vars(type)["__name__"].__get__


def hint(error: BaseException) -> str:
    """Empty if there is nothing to add."""
    said = error.args[0] if error.args and type(error.args[0]) is str else ""
    try:
        if isinstance(error, AttributeError):
            return nearest(error, said)
        if isinstance(error, ImportError):
            missing = NOT_IMPORTED.match(said)
            return names_like(missing["name"], sys.modules[missing["module"]]) if missing else ""
        return "" if "\nUsage: " in said else awaited_later(error, said) or usage(error, said)
    except Exception:  # The error itself must reach the model, whatever the code has patched.
        return ""


def awaited_later(error: BaseException, said: str) -> str:
    """For results that were awaited later, from a variable, and so could not be refused."""
    frames = [frame for frame, _ in walk_tb(error.__traceback__)]
    # `gather` and `wait` hash what they are given before they look at it.
    hashed = "unhashable type" in said and frames[-1].f_globals.get("__name__") == "asyncio.tasks"
    if not (hashed or awaited.NOT_AWAITABLE.search(said)):
        return ""
    for frame in reversed(frames):
        for call in calls_in(source_of(frame.f_code)):
            binding = binding_of(resolved(call.func, frame))
            if binding and binding["name"] != "final_answer":
                advice = awaited.advice(binding["name"])
                return f"{advice} The calls have run: use what they returned."
    return ""


def nearest(error: AttributeError, said: str) -> str:
    if not (missing := MISSING.match(said)):
        return ""
    label, wanted = missing["module"] or missing["type"] or missing["instance"], missing["name"]
    owner: Any = getattr(error, "obj", None)  # From Python 3.10.
    if binding_of(owner):
        return tool_usage(owner)
    if missing["module"]:
        owner = sys.modules[label]
    elif owner is None:
        owner = only_class(lambda kind: name_of(kind) == label.rpartition(".")[2])
    elif missing["instance"]:
        owner = type(owner)
    return names_like(wanted, owner) if owner is not None and is_known(owner) else ""


def names_like(wanted: str, owner: Any) -> str:
    scopes = lineage(owner) if is_of(owner, type) else [vars(owner)]
    names = sorted({name for scope in scopes for name in scope if not name.startswith("_")})
    whole_word = [name for name in names if wanted.lower() in name.lower().split("_")]
    close = [*sorted(whole_word, key=len), *get_close_matches(wanted, names, MAX_NAMES, 0.7)]
    best = list(dict.fromkeys(name for name in close if name != wanted))[:MAX_NAMES]
    lines = [f"  {name}{signature(member(owner, name))}" for name in best]
    return "\n".join(["The nearest real names:", *lines]) if lines else ""


def usage(error: BaseException, said: str) -> str:
    """The signature of what the model's code was calling, if the error came out of a call."""
    step, last = error.__traceback__, None
    while step:
        last = step if step.tb_frame.f_code.co_filename in SOURCES else last
        step = step.tb_next
    if last is None:
        return ""
    frame, code = last.tb_frame, last.tb_frame.f_code
    if not (calls := under_way(calls_in(source_of(code)), code, last.tb_lasti, last.tb_lineno)):
        return ""
    entered = last.tb_next.tb_frame if last.tb_next else None
    called = CALLED.search(said)
    names = {*(called.groups() if called else ()), entered and entered.f_code.co_name}
    named = [call for call in calls if last_name(call.func) in names - {None}]
    if len(calls) > 1 and not named:
        return ""
    function = (named or calls)[0].func
    target = resolved(function, frame)
    label = ast.unparse(function)
    if target is None and isinstance(function, ast.Attribute):
        owner = owner_of(function.attr, called, entered)
        if owner is not None:
            target, label = member(owner, function.attr), f"{name_of(owner)}.{function.attr}"
    if binding_of(target):
        return tool_usage(target)
    if "object is not callable" in said:
        hidden = type(function) is ast.Name and callable(frame.f_builtins.get(function.id))
        return f"Your variable {label} hides the function. Run `del {label}`." if hidden else ""
    # Everyone knows Python's own functions, and what they refuse is mostly a value.
    is_common = type(function) is ast.Name and target is vars(builtins).get(function.id)
    if target is None or not is_known(target) or (is_common and "keyword argument" not in said):
        return ""
    text = signature(target) or (summary(target) and f": {summary(target)}")
    return text and f"Usage: {label}{text}"


def owner_of(method: str, called: re.Match[str] | None, entered: FrameType | None) -> type | None:
    """The class whose method was called on a value that has no name, as in a chain of calls."""
    if entered and entered.f_code.co_name == method and "self" in entered.f_locals:
        return type(entered.f_locals["self"])
    if not called or called[2] != method:
        return None
    # Before Python 3.10, a message does not name the class.
    return only_class(
        lambda kind: called[1] in (None, name_of(kind)) and method in lineage(kind)[0]
    )


def only_class(fits: Callable[[type], bool]) -> type | None:
    """`None` if several fit, as a wrong hint is worse than none."""
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        if id(kind := waiting.pop()) not in found:
            found[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    fitting = list(filter(fits, found.values()))
    return fitting[0] if len(fitting) == 1 else None


def is_known(value: Any) -> bool:
    """Whether it comes from a module. The model can read what it has written itself."""
    value = unwrapped(value)
    if type(value) is FunctionType:
        return value.__code__.co_filename not in SOURCES
    kind = value if is_of(value, type) else type(value)
    return is_of(value, ModuleType) or lineage(kind)[0].get("__module__") != "__main__"


def tool_usage(proxy: Any) -> str:
    head = str(proxy.binding["doc"]).partition("\n")[0]
    return head and "Usage: " + head.removeprefix("def ").removesuffix(" ...").removesuffix(":")
