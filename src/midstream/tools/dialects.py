"""Rewrites a JSON Schema: from an older dialect into 2020-12, and into what providers accept."""

import re
from collections.abc import Callable
from typing import Any

from midstream.tools.schema import PYTHON_TYPE, Schema, properties, required, top_shape
from midstream.util.names import identifiers

_ONE = ("items", "additionalItems", "additionalProperties", "not", "contains", "if", "then", "else")
_MANY = ("items", "prefixItems", "allOf", "anyOf", "oneOf")
_NAMED = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_COMBINED = ("$ref", "allOf", "anyOf", "oneOf")
_LEGAL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")  # Anthropic's rule.


def modern(schema: Schema) -> Schema:
    """The same rules in draft 2020-12. Servers mix drafts 3 to 7 and OpenAPI, whatever they say."""
    rewritten: Schema = _rewrite(schema, _modernise)
    return rewritten


def offered(schema: Schema) -> Schema:
    """A tool's parameters as every provider takes them. Calls are checked against the original."""
    schema = _rewrite(modern(schema), _with_items)
    if any(key in schema for key in _COMBINED):  # They want a plain object at the top.
        schema = {k: v for k, v in schema.items() if k not in _COMBINED} | top_shape(schema)
    schema = {"type": "object", "properties": {}} | schema
    if aliases := {key: alias for alias, key in aliased_keys(schema).items()}:
        schema["properties"] = {aliases.get(k, k): v for k, v in properties(schema).items()}
        schema["required"] = [aliases.get(key, key) for key in required(schema)]
    return schema


def aliased_keys(schema: Schema) -> dict[str, str]:
    """Each key that a provider would refuse, such as `$filter`, under the alias that is sent."""
    keys = properties(top_shape(schema))
    return {alias: key for key, alias in identifiers(keys).items() if not _LEGAL_KEY.fullmatch(key)}


def _rewrite(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    if not isinstance(schema, dict):
        return schema
    rewritten = {}
    for key, value in schema.items():
        if key in _MANY and isinstance(value, list):
            value = [_rewrite(each, change) for each in value]
        elif key in _NAMED and isinstance(value, dict):
            value = {name: _rewrite(each, change) for name, each in value.items()}
        elif key in _ONE:
            value = _rewrite(value, change)
        rewritten[key] = value
    return change(rewritten)


def _modernise(schema: Schema) -> Schema:
    schema.pop("$schema", None)
    for bound, exclusive in ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum"):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if isinstance(dependencies := schema.pop("dependencies", None), dict):
        for name, rule in dependencies.items():
            keyword = "dependentRequired" if isinstance(rule, list) else "dependentSchemas"
            schema[keyword] = schema.get(keyword, {}) | {name: rule}
    for each in properties(schema).values():  # Draft 3 marked a key as required in its own schema.
        if isinstance(each, dict) and isinstance(each.get("required"), bool):
            del each["required"]
    if schema.pop("nullable", None) is not True:
        return schema
    outer: Schema = {key: schema.pop(key) for key in ("description", "default") if key in schema}
    return {"anyOf": [schema, {"type": "null"}], **outer}


def _with_items(schema: Schema) -> Schema:
    """OpenAI refuses an array without `items`, which is how a tuple is written."""
    schema.pop(PYTHON_TYPE, None)
    kind = schema.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if is_array and not isinstance(schema.get("items"), dict):
        listed = schema.get("prefixItems")
        leading = listed if listed and isinstance(listed, list) else [{}]
        distinct = [each for at, each in enumerate(leading) if each not in leading[:at]]
        schema["items"] = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
    return schema
