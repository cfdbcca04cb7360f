"""Reads a JSON Schema as the plain shapes that it allows."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any]

PYTHON_TYPE = "x-python-type"
"""The key by which a schema names the class that code should pass, or will get."""
_MAX_SHAPES = 256
_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def json_type(value: Any) -> str:
    return _TYPES.get(type(value), "")


def shapes(schema: Any, root: Schema, _open: tuple[str, ...] = ()) -> list[Schema]:
    """The alternatives that a schema allows, each with at most one `type`.

    References are followed, `allOf` is merged and unions are spread. This is a guide for
    describing and mending values: only a validator says whether one fits.
    """
    if not isinstance(schema, dict):
        return [] if schema is False else [{}]
    parts = [shapes(each, root, _open) for each in _listed(schema, "allOf")]
    if isinstance(ref := schema.get("$ref"), str) and ref not in _open:
        parts.append(shapes(_follow(ref, root), root, (*_open, ref)))
    for union in ("anyOf", "oneOf"):
        if members := _listed(schema, union):
            parts.append([shape for each in members for shape in shapes(each, root, _open)])
    found = [{k: v for k, v in schema.items() if k not in ("allOf", "anyOf", "oneOf", "$ref")}]
    for part in parts:
        found = [_merge(outer, inner) for outer in found for inner in part][:_MAX_SHAPES]
    return [typed for shape in found for typed in _by_type(shape)]


def properties(shape: Schema) -> dict[str, Any]:
    found = shape.get("properties")
    return found if isinstance(found, dict) else {}


def required(shape: Schema) -> list[str]:
    return [key for key in _listed(shape, "required") if isinstance(key, str)]


def choices(shape: Schema) -> list[Any]:
    """The only values allowed, if the shape lists them."""
    return [shape["const"]] if "const" in shape else _listed(shape, "enum")


def item_schemas(shape: Schema) -> tuple[list[Any], Any]:
    """The schemas of an array's leading items, and that of the rest."""
    items = shape.get("items", True)
    if isinstance(items, list):  # A tuple, as drafts before 2020 wrote it.
        return items, shape.get("additionalItems", True)
    return _listed(shape, "prefixItems"), items


def top_shape(root: Schema) -> Schema:
    """The object of a tool's arguments. Of several alternatives, it has every key."""
    found = shapes(root, root) or [{}]
    if len(found) == 1:
        return found[0]
    return {
        "properties": {key: each for shape in found for key, each in properties(shape).items()},
        "required": [k for k in required(found[0]) if all(k in required(s) for s in found)],
    }


def _listed(schema: Schema, keyword: str) -> list[Any]:
    """One server's faulty schema must not stop us from describing the other tools."""
    found = schema.get(keyword)
    return found if isinstance(found, list) else []


def _follow(ref: str, root: Schema) -> Any:
    """The target of a JSON pointer within the schema. Any other reference allows anything."""
    if ref != "#" and not ref.startswith("#/"):
        return True
    target: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        return True
    return target


def _merge(outer: Schema, inner: Schema) -> Schema:
    merged = inner | outer
    if "type" in inner:
        merged["type"] = inner["type"]
    if "properties" in outer and "properties" in inner:
        merged["properties"] = dict(properties(outer))
        for key, each in properties(inner).items():
            both = key in merged["properties"]
            merged["properties"][key] = {"allOf": [properties(outer)[key], each]} if both else each
    if "required" in outer and "required" in inner:
        merged["required"] = list(dict.fromkeys(required(outer) + required(inner)))
    return merged


def _by_type(shape: Schema) -> list[Schema]:
    types = shape.get("type")
    if types is None and (values := choices(shape)):
        types = list(dict.fromkeys(map(json_type, values)))
    elif types is None and "properties" in shape:
        types = "object"
    if types is None:
        return [shape]
    return [shape | {"type": each} for each in (types if isinstance(types, list) else [types])]


def exact_form(schema: Any, root: dict[str, Any]) -> str | None:
    """`None` if JSON serves this parameter. Otherwise the form of its tables, if any."""
    found = list(_marks(schema, root, set()))
    return (
        next((each for each in found if re.search("Frame|Series|Table", each)), "")
        if found
        else None
    )


def _marks(schema: Any, root: dict[str, Any], seen: set[str]) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(mark := schema.get(PYTHON_TYPE), str):
            yield mark
        if isinstance(ref := schema.get("$ref"), str) and ref not in seen:
            seen.add(ref)
            yield from _marks(root.get("$defs", {}).get(ref.rpartition("/")[2]), root, seen)
    for each in (
        schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    ):
        yield from _marks(each, root, seen)
