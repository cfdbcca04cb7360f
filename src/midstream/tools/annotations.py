"""The JSON Schema of a function that is only parsed, so that its annotations are only text."""

import ast
from typing import Any

from midstream.tools.schema import Schema

_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "none": "null",
    **dict.fromkeys(("list", "tuple", "set", "sequence", "iterable"), "array"),
    **dict.fromkeys(("dict", "mapping"), "object"),
}


def parameters_of(function: ast.FunctionDef) -> Schema:
    arguments = function.args
    positional = arguments.posonlyargs + arguments.args
    padding: list[ast.expr | None] = [None] * (len(positional) - len(arguments.defaults))
    defaults = [*padding, *arguments.defaults, *arguments.kw_defaults]
    properties, required = {}, []
    for argument, default in zip(positional + arguments.kwonlyargs, defaults, strict=True):
        schema = _schema(argument.annotation)
        if default is None:
            required.append(argument.arg)
        elif values := _constants([default]):
            if values == [None]:
                schema = _either([schema, {"type": "null"}])
            schema = {**schema, "default": values[0]}
        properties[argument.arg] = schema
    return {
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": False,
    }


def _schema(node: ast.expr | None) -> Schema:
    """A type that is not known allows any value."""
    if isinstance(node, ast.BinOp):
        return _either([_schema(node.left), _schema(node.right)])
    if not isinstance(node, ast.Subscript):
        kind = _TYPES.get(_name(node))
        return {"type": kind} | ({"items": {}} if kind == "array" else {}) if kind else {}
    name = _name(node.value)
    inside = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
    if name == "literal":
        return {"enum": values} if (values := _constants(inside)) else {}
    if name in ("optional", "union"):
        return _either([*map(_schema, inside), *[{"type": "null"}] * (name == "optional")])
    if name == "annotated" and inside:
        return _schema(inside[0])
    if _TYPES.get(name) == "array" and len(inside) == 1:
        return {"type": "array", "items": _schema(inside[0])}
    return _schema(node.value)


def _either(options: list[Schema]) -> Schema:
    flat = [each for option in options for each in option.get("anyOf", [option])]
    distinct = [each for index, each in enumerate(flat) if each not in flat[:index]]
    return {"anyOf": distinct} if flat and all(flat) else {}


def _name(node: ast.expr | None) -> str:
    return ast.unparse(node).strip("'").rpartition(".")[2].lower() if node else ""


def _constants(nodes: list[ast.expr]) -> list[Any]:
    """Their values, if all are JSON's scalars."""
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    plain = all(isinstance(value, str | int | float | None) for value in values)
    return values if plain and len(values) == len(nodes) else []
