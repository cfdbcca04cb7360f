"""Repairs a native call where it has one meaning, and refuses it otherwise."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from midstream.tools.decode import MAX_DEPTH, canonical, decode, malformed, too_deep
from midstream.tools.dialects import aliased_keys
from midstream.tools.fit import Notes, fit
from midstream.tools.invoke import Refusal, check
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from midstream.util.names import fold

MAX_MEMBERS = 256

_MAX_REPAIRS = 32
"""How many are reported for one member."""
_MAX_LISTED = 60
_TOO_MANY = f"Nothing ran: send at most {MAX_MEMBERS} calls at once."
_NAMESPACE = re.compile(r"\A(functions?|default_api|tools?)[.:/]", re.IGNORECASE)
_LEFTOVERS = re.compile(r"<\|.*|:\d++\Z|\(\)\Z", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Ready:
    """A call whose arguments have passed `check`."""

    tool: Tool
    arguments: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Refused:
    """A call that must not run. The message is for the model."""

    name: str
    cause: str
    message: str


@dataclass(frozen=True, slots=True)
class Repair:
    tool: str
    kind: str
    detail: str


@dataclass(frozen=True, slots=True)
class RepairedCall:
    members: tuple[Ready | Refused, ...]
    """At least one, in the order asked. A wrapper or run-together objects give several."""
    repairs: tuple[Repair, ...] = ()


def repair_call(name: str, arguments: str | dict[str, Any], tools: ToolSet) -> RepairedCall:
    """What a call, as the model sent it, stands for.

    Empty text counts as no arguments, so hold back a call that the reply's end cut off.
    """
    is_wrapper = fold(_bare(name)) in ("multitooluseparallel", "parallel")
    if is_wrapper and not _candidates(name, tools):
        return _repair_wrapper(name, arguments, tools)
    return _repair_plain(name, arguments, tools)


def resolve_name(name: str, tools: ToolSet) -> Tool | None:
    """The one tool that a name means, give or take a namespace, letter case and separators."""
    found = _candidates(name, tools)
    return found[0] if len(found) == 1 else None


def _bare(name: str) -> str:
    return _NAMESPACE.sub("", _LEFTOVERS.sub("", name.strip()))


def _candidates(name: str, tools: ToolSet) -> list[Tool]:
    whole, bare = tools.spelt_like(name), tools.spelt_like(_bare(name))
    for spelling, found in ((name, whole), (_bare(name), bare)):
        if len(found) == 1 and spelling in (found[0].name, tools.alias(found[0])):
            return found
    return list(dict.fromkeys(whole + bare))


def _repair_plain(name: str, arguments: Any, tools: ToolSet) -> RepairedCall:
    found = _candidates(name, tools)
    if len(found) != 1:
        return RepairedCall((_unresolved(name, found, tools),))
    tool, alias = found[0], tools.alias(found[0])
    notes: Notes = []
    if name not in (alias, tool.name):
        notes.append(("tool-name", f"read {name[:100]!r} as {alias!r}"))
    members: list[Ready | Refused] = []
    try:
        for given in _objects(arguments, notes):
            members.append(_member(tool, alias, given, notes))
    except Refusal as refusal:
        return RepairedCall((Refused(alias, refusal.cause, refusal.message),))
    ran = any(isinstance(member, Ready) for member in members)
    return RepairedCall(tuple(members), _repairs(alias, notes) if ran else ())


def _member(tool: Tool, alias: str, given: dict[str, Any], notes: Notes) -> Ready | Refused:
    """Cut-off text inside the arguments refuses the whole call, and other faults this member."""
    found: Notes = []
    keys = aliased_keys(tool.parameters)
    given = {key if keys.get(key) in given else keys.get(key, key): given[key] for key in given}
    try:
        checked = check(tool, fit(tool, given, found))
    except Refusal as refusal:
        if refusal.cause == "truncated-arguments":
            raise
        return Refused(alias, refusal.cause, refusal.message)
    notes += found
    return Ready(tool, checked.arguments)


def _unresolved(name: str, found: list[Tool], tools: ToolSet) -> Refused:
    aliases = [tools.alias(tool) for tool in found or tools]
    listed = ", ".join(aliases[:_MAX_LISTED]) + (", ..." if len(aliases) > _MAX_LISTED else "")
    name = name[:100]
    if found:
        return Refused(
            name, "ambiguous-tool", f"{name!r} could be any of {listed}. Name one exactly."
        )
    return Refused(
        name, "unknown-tool", f"There is no tool named {name!r}. The tools are: {listed or 'none'}."
    )


def _values(arguments: Any, notes: Notes) -> list[Any]:
    """Decode until the values are text no longer. Each layer is shorter, so this ends."""
    values = [arguments]
    layers = 0
    while len(values) == 1 and isinstance(text := values[0], str):
        values = decode(text, lambda *note: notes.append(note)) if text.strip() else [None]
        layers += 1
    if layers > 1:
        notes.append(("double-encoded", "decoded arguments that were a JSON string"))
    level = values
    for _ in range(MAX_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return values
        level = [x for c in containers for x in (c.values() if isinstance(c, dict) else c)]
    raise too_deep()


def _objects(arguments: Any, notes: Notes) -> list[dict[str, Any]]:
    """The arguments of each call that is meant."""
    values = _values(arguments, notes)
    if values == [None]:
        notes.append(("empty-arguments", "read empty arguments as {}"))
        return [{}]
    if not all(isinstance(value, dict) for value in values):
        raise malformed("the arguments are not an object")
    if len(values) == 1:
        return values
    # An empty object is a stream's placeholder, and an immediate repeat is a resend.
    calls = [next(same) for _, same in groupby(filter(None, values), key=canonical)] or [{}]
    notes.append(("concatenated-objects", f"read {len(values)} objects as {len(calls)} call(s)"))
    return _few(calls)


def _few(calls: list[Any]) -> list[Any]:
    if len(calls) > MAX_MEMBERS:
        raise Refusal("too-large", _TOO_MANY)
    return calls


def _repair_wrapper(name: str, arguments: Any, tools: ToolSet) -> RepairedCall:
    """OpenAI's models sometimes show the pseudo-tool that they make parallel calls with."""
    notes: Notes = []
    try:
        uses = _uses(arguments, notes)
    except Refusal as refusal:
        return RepairedCall((Refused(name[:100], refusal.cause, refusal.message),))
    notes.append(("parallel-wrapper", f"unwrapped {len(uses)} call(s)"))
    repaired = [_repair_use(use, tools) for use in uses]
    members = tuple(member for each in repaired for member in each.members)
    if len(members) > MAX_MEMBERS:
        return RepairedCall((Refused(name[:100], "too-large", _TOO_MANY),))
    repairs = [repair for each in repaired for repair in each.repairs]
    return RepairedCall(members, (*_repairs(name[:100], notes), *repairs))


def _uses(arguments: Any, notes: Notes) -> list[Any]:
    uses: list[Any] = []
    for _, (value, *_) in groupby(filter(None, _values(arguments, notes)), key=canonical):
        inside = _field(value, "tooluses") if isinstance(value, dict) else value
        listed, *more = _values(inside, notes)
        if more or not isinstance(listed, list):
            uses = []
            break
        uses += listed
    if not uses:
        raise Refusal(
            "malformed-arguments", "Nothing ran: tool_uses lists no calls. Call each tool directly."
        )
    return _few(uses)


def _repair_use(use: Any, tools: ToolSet) -> RepairedCall:
    fields = use if isinstance(use, dict) else {}
    name = _field(fields, "recipientname", "name")
    # Any other key may hold arguments, and running without them would be a guess.
    known = ("recipientname", "name", "parameters", "arguments")
    if (
        not isinstance(name, str)
        or len(fields) > 2
        or any(fold(key) not in known for key in fields)
    ):
        message = "Each of tool_uses needs just recipient_name and parameters."
        return RepairedCall((Refused(str(name or "")[:100], "malformed-arguments", message),))
    return repair_call(name, _field(fields, "parameters", "arguments"), tools)


def _field(fields: dict[str, Any], *folded: str) -> Any:
    return next((value for key, value in fields.items() if fold(key) in folded), None)


def _repairs(tool: str, notes: Notes) -> tuple[Repair, ...]:
    return tuple(Repair(tool, *note) for note in list(dict.fromkeys(notes))[:_MAX_REPAIRS])
