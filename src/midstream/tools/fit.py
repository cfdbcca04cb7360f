"""Repairs decoded arguments, led by the schema, wherever they can mean only one thing."""

import re
from contextlib import suppress
from typing import Any

from midstream.tools.decode import MAX_DEPTH, canonical, decode, loads, too_deep
from midstream.tools.invoke import Refusal
from midstream.tools.schema import (
    Schema,
    item_schemas,
    json_type,
    properties,
    required,
    shapes,
    top_shape,
)
from midstream.tools.tool import Tool
from midstream.util.names import fold

Notes = list[tuple[str, str]]
"""Repairs: the kind and a detail of each."""

_ENVELOPES = ("arguments", "args", "parameters", "params", "input", "kwargs", "properties")
_NAME_KEYS = ("name", "tool", "tool_name", "function", "recipient_name")
_ECHOED_KEYS = ("required", "additionalProperties", "title", "description", "id")
_BARE = {"type", "title", "description", "default"}
"""Keywords that allow every value of the type."""
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_NULLS = ("null", "None")
_BOOLEANS = {"true": True, "false": False}
_MAX_TRIALS = 200_000
"""Alternatives tried in one call. Nested unions multiply."""


def fit(tool: Tool, arguments: dict[str, Any], notes: Notes) -> dict[str, Any]:
    """The arguments, as near to the schema as they can be brought. They may still not fit."""
    found: Notes = []
    fitter = _Fitter(tool)
    fitted: dict[str, Any] = fitter.value(
        _unwrap(tool, arguments, found), tool.parameters, "", found
    )
    # We read only part of JSON Schema, so the validator has the last word on what was valid.
    # But a schema that is silent on other keys also "allows" a misspelt or wrapped one.
    misplaced = any(kind in ("mangled-keys", "envelope") for kind, _ in found)
    if not found or (not misplaced and fitter.allows(tool.parameters, arguments)):
        return arguments
    notes += found
    return fitted


def _unwrap(tool: Tool, arguments: dict[str, Any], notes: Notes) -> dict[str, Any]:
    """Take the arguments out of a copy of the call, or of the schema."""
    shape = top_shape(tool.parameters)
    declared = {fold(key) for key in properties(shape)}
    envelopes = [
        key
        for key in arguments
        if (key in _ENVELOPES or fold(key) == fold(tool.name)) and fold(key) not in declared
    ]
    if len(envelopes) != 1 or not _wants_its_keys(shape, arguments):
        return arguments
    for key, value in arguments.items():
        if not (
            key in envelopes
            or (key == "type" and value in ("object", "function", "tool_use"))
            or (
                key in _NAME_KEYS and fold(str(value).removeprefix("functions.")) == fold(tool.name)
            )
            or (key in _ECHOED_KEYS and fold(key) not in declared)
        ):
            return arguments
    inner = arguments[envelopes[0]]
    if isinstance(inner, str):
        with suppress(ValueError):
            inner = loads(inner)
    if not isinstance(inner, dict) or not declared.issuperset(map(fold, inner)):
        return arguments
    notes.append(("envelope", f"took the arguments out of {envelopes[0]!r}"))
    return inner


def _wants_its_keys(shape: Schema, value: dict[str, Any]) -> bool:
    """Whether an undeclared key is a mistake, as it is not in a free-form map."""
    if any(key not in value for key in required(shape)):
        return True
    others = shape.get("additionalProperties", shape.get("unevaluatedProperties", False))
    return "properties" in shape and others is False and "patternProperties" not in shape


class _Fitter:
    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._depth = 0
        self._trials = 0
        self._shapes: dict[int, tuple[Any, list[Schema]]] = {}

    def allows(self, schema: Any, value: Any) -> bool:
        try:
            return self._tool._validator.evolve(schema=schema).is_valid(value)
        except Exception:  # A broken schema, which `check` reports.
            return False

    def value(self, value: Any, schema: Any, path: str, notes: Notes) -> Any:
        if id(schema) not in self._shapes:
            self._shapes[id(schema)] = schema, shapes(schema, self._tool.parameters)
        options = self._shapes[id(schema)][1]
        if self._depth > MAX_DEPTH:
            raise too_deep()
        self._depth += 1
        try:
            if len(options) == 1:
                return self._shape(value, options[0], path, notes)
            return self._union(value, options, path, notes)
        finally:
            self._depth -= 1

    def _union(self, value: Any, options: list[Schema], path: str, notes: Notes) -> Any:
        """Take the alternative that needs the fewest repairs, unless two tie and differ."""
        typed = [shape for shape in options if _has_type(value, shape)]
        if isinstance(value, dict | list) and len(typed) == 1:
            return self._shape(value, typed[0], path, notes)
        if not isinstance(value, dict | list) and any(s.keys() <= _BARE for s in typed):
            return value
        valid = [shape for shape in typed if self.allows(shape, value)]
        trials: list[tuple[Notes, Any]] = []
        refusals = []
        for shape in valid or options:
            found: Notes = []
            try:
                fitted = self._shape(value, shape, path, found)
            except Refusal as refusal:
                refusals.append(refusal)
                continue
            if valid and not found:
                return value
            self._trials += 1
            if self._trials > _MAX_TRIALS:
                raise Refusal(
                    "too-large", "The arguments need too many repairs. Follow the schema."
                )
            if self.allows(shape, fitted):
                trials.append((found, fitted))
        if not trials and refusals:
            raise refusals[0]
        fewest = min((len(found) for found, _ in trials), default=0)
        best = [(found, fitted) for found, fitted in trials if len(found) == fewest]
        if len({canonical(fitted) for _, fitted in best}) != 1:
            return value
        notes += best[0][0]
        return best[0][1]

    def _shape(self, value: Any, shape: Schema, path: str, notes: Notes) -> Any:
        kind = shape.get("type")
        if _has_type(value, shape):
            if isinstance(value, dict) and kind:
                return self._object(value, shape, path, notes)
            if isinstance(value, list) and kind:
                return self._array(value, shape, path, notes)
            return value
        bracket = {"array": "[", "object": "{"}.get(str(kind))
        if bracket and isinstance(value, str) and value.lstrip().startswith(bracket):
            return self._stringified(value, shape, path, notes)
        if kind == "array":
            return self._lone(value, shape, path, notes)
        fitted = _scalar(value, kind)
        if fitted is not value:
            repair = "null-for-optional" if fitted is None else "scalar-type"
            notes.append((repair, f"read {path} as {kind}"))
        return fitted

    def _stringified(self, text: str, shape: Schema, path: str, notes: Notes) -> Any:
        found: Notes = []
        try:
            values = decode(text, lambda kind, detail: found.append((kind, detail)))
        except Refusal as refusal:
            if refusal.cause == "malformed-arguments":
                return text
            raise Refusal(refusal.cause, f"In {path}: {refusal.message}") from None
        if len(values) != 1:
            return text
        notes += [*found, ("stringified-container", f"decoded the text in {path}")]
        return self._shape(values[0], shape, path, notes)

    def _lone(self, value: Any, shape: Schema, path: str, notes: Notes) -> Any:
        """A value for a list of one. Not in a list: `[1, 2]` may be `[[1, 2]]` or `[[1], [2]]`."""
        blank = value is None or value == {} or (isinstance(value, str) and not value.strip())
        if blank or value in _NULLS or path.endswith("[]"):
            return value
        found: Notes = []
        fitted = self._array([value], shape, path, found)
        if not self.allows(shape, fitted):
            return value
        notes += [*found, ("stringified-container", f"made {path} a list of one")]
        return fitted

    def _array(self, items: list[Any], shape: Schema, path: str, notes: Notes) -> list[Any]:
        leading, rest = item_schemas(shape)
        return [
            self.value(item, leading[index] if index < len(leading) else rest, f"{path}[]", notes)
            for index, item in enumerate(items)
        ]

    def _object(self, given: dict[str, Any], shape: Schema, path: str, notes: Notes) -> Any:
        declared = properties(shape)
        others = True if "patternProperties" in shape else shape.get("additionalProperties", True)
        fitted = {}
        for key, value in _respell(given, shape, notes).items():
            schema = declared.get(key, others)
            inner = f"{path}.{key}" if path else key
            optional = key in declared and key not in required(shape)
            if value is None and optional and not self.allows(schema, None):
                notes.append(("null-for-optional", f"left out {inner}, which was null"))
            else:
                fitted[key] = self.value(value, schema, inner, notes)
        return fitted


def _respell(given: dict[str, Any], shape: Schema, notes: Notes) -> dict[str, Any]:
    """Give each undeclared key the schema's spelling, if it has exactly one."""
    declared = properties(shape)
    if given.keys() <= declared.keys() or not _wants_its_keys(shape, given):
        return given
    spellings: dict[str, list[str]] = {}
    for key in declared:
        spellings.setdefault(fold(key), []).append(key)
    respelt: dict[str, Any] = {}
    for sent, value in given.items():
        key, *rivals = [sent] if sent in declared else spellings.get(fold(sent), [sent])
        if rivals:
            raise Refusal(
                "ambiguous-key",
                f"Nothing ran: {sent!r} could be {key!r} or {rivals[0]!r}. Spell it exactly.",
            )
        if key in respelt and canonical(respelt[key]) != canonical(value):
            raise Refusal("ambiguous-key", f"Nothing ran: {key!r} has two values. Send it once.")
        if key != sent:
            notes.append(("mangled-keys", f"read {sent!r} as {key!r}"))
        respelt[key] = value
    return respelt


def _has_type(value: Any, shape: Schema) -> bool:
    wanted, actual = shape.get("type"), json_type(value)
    if wanted == "integer" and actual == "number":
        return bool(value.is_integer())
    return wanted in (None, actual) or (wanted, actual) == ("number", "integer")


def _scalar(value: Any, kind: Any) -> Any:
    """The same value in another type, where nothing is lost. `1.10` as a float has lost a digit."""
    if kind == "string" and json_type(value) == "integer":
        return str(value)
    if not isinstance(value, str):
        return value
    word = value.strip()
    if kind == "null" and word in _NULLS:
        return None
    if kind == "boolean":
        return _BOOLEANS.get(word.lower(), value)
    if kind == "integer":
        word = re.sub(r"\.0+\Z", "", word)
    if kind in ("integer", "number") and _NUMBER.fullmatch(word):
        with suppress(ValueError):
            number = loads(word)
            return number if kind == "number" or isinstance(number, int) else value
    return value
