"""Tools and schemas written as Python, for a model to read."""

import json
import textwrap
from typing import Any

from midstream.tools.schema import (
    PYTHON_TYPE,
    Schema,
    choices,
    item_schemas,
    properties,
    required,
    shapes,
    top_shape,
)
from midstream.tools.tool import Tool
from midstream.util.names import identifiers

_MAX_KEYS = 200
"""Objects are spelled out until one signature has shown this many keys."""
_MAX_DEPTH = 8
_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
_BOUNDS = {
    "minimum": ">=",
    "exclusiveMinimum": ">",
    "maximum": "<=",
    "exclusiveMaximum": "<",
    "minLength": "length >=",
    "maxLength": "length <=",
    "multipleOf": "a multiple of",
    "minItems": "length >=",
    "maxItems": "length <=",
    "pattern": "matches",
}


def type_hint(schema: Schema) -> str:
    """A schema as a type. An object is written like the dict that it is: `{"id": int}`."""
    return _Writer(schema).hint(schema, "")


def keywords(tool: Tool) -> dict[str, str]:
    """Each Python keyword with its key in the schema, required ones first."""
    shape = top_shape(tool.parameters)
    keys = sorted(properties(shape), key=lambda key: key not in required(shape))
    keys += [key for key in required(shape) if key not in keys]
    if tool._rest:
        leading = [key for key in (*tool._signature.positional, tool._rest) if key in keys]
        keys = leading + [key for key in keys if key not in leading]
    return {word: key for key, word in identifiers(keys).items()}


def signature(tool: Tool, name: str) -> str:
    """Such as `price(ticker: str, days: int = 1)`."""
    return f"{name}({_parameters(tool, _Writer(tool.parameters))})"


def stub(tool: Tool, name: str) -> str:
    """A `def` with a docstring and no body."""
    inputs, output = _Writer(tool.parameters), _Writer(tool._returns)
    head = f"def {name}({_parameters(tool, inputs)})"
    if (result := output.hint(tool._returns, "result")) != "Any":
        head += f" -> {result}"
    notes = inputs.notes | {path: note for path, note in output.notes.items() if path != "result"}
    listed = "\n".join(f"{path}: {note}" for path, note in notes.items())
    return definition(head, "\n\n".join(filter(None, [tool.description.strip(), listed])))


def definition(head: str, docstring: str) -> str:
    """A `def` line without its colon, and text that stays text beneath it."""
    if not docstring:
        return f"{head}: ..."
    text = docstring.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    end = "\n" if "\n" in text or text.endswith('"') else ""
    return f"{head}:\n" + textwrap.indent(f'"""{text}{end}"""', "    ")


def _parameters(tool: Tool, writer: "_Writer") -> str:
    shape = top_shape(tool.parameters)
    written = []
    for word, key in keywords(tool).items():
        schema = properties(shape).get(key, {})
        text = f"{word}: {writer.hint(schema, word)}"
        if key == tool._rest:
            text = f"*{word}: {writer.hint(schema.get('items'), word)}"
        elif key not in required(shape):
            known = isinstance(schema, dict) and "default" in schema
            text += f" = {_literal(schema['default']) if known else '...'}"
        written.append(text)
    if shape.get("additionalProperties") or not ("properties" in shape or written):
        written.append("**more")
    return ", ".join(written)


def _literal(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str) else repr(value)


class _Writer:
    """Writes the types of one schema, and gathers what it says in words along the way."""

    def __init__(self, root: Schema) -> None:
        self.notes: dict[str, str] = {}
        self._root = root
        self._keys = 0
        self._open: list[Any] = []

    def hint(self, schema: Any, path: str) -> str:
        if len(self._open) >= _MAX_DEPTH:
            return "Any"
        found = shapes(schema, self._root)
        self._note(path, schema, found)
        hints = dict.fromkeys(self._shape(shape, path) for shape in found)
        return "Any" if "Any" in hints or not hints else " | ".join(hints)

    def _note(self, path: str, schema: Any, found: list[Schema]) -> None:
        words = schema.get("description") if isinstance(schema, dict) else None
        forms = dict.fromkeys(str(each["format"]) for each in found if "format" in each)
        parts = [" ".join(str(words or "").split()), *(f"(format: {form})" for form in forms)]
        bounded = [each for each in found if each.keys().isdisjoint({"prefixItems", PYTHON_TYPE})]
        bounds = (
            f"{name} {each[key]}"
            for each in bounded
            for key, name in _BOUNDS.items()
            if key in each
        )
        parts += [f"({listed})"] if (listed := ", ".join(dict.fromkeys(bounds))) else []
        if note := " ".join(parts).strip():
            self.notes.setdefault(path, note)

    def _shape(self, shape: Schema, path: str) -> str:
        if name := shape.get(PYTHON_TYPE):
            return str(name)
        kind = shape.get("type")
        if kind != "null" and (values := choices(shape)):
            return f"Literal[{', '.join(map(_literal, values))}]"
        if kind not in ("array", "object"):
            return _SCALARS.get(str(kind), "Any")
        inside = shape.get("properties") or shape.get("items") or shape.get("additionalProperties")
        if self._keys > _MAX_KEYS or any(inside is each for each in self._open):
            return "list" if kind == "array" else "dict"
        self._open.append(inside or object())
        text = self._array(shape, path) if kind == "array" else self._object(shape, path)
        self._open.pop()
        return text

    def _array(self, shape: Schema, path: str) -> str:
        leading, rest = item_schemas(shape)
        if leading:
            hints = [self.hint(each, f"{path}[{index}]") for index, each in enumerate(leading)]
            return f"tuple[{', '.join(hints)}]"
        item = self.hint(rest, f"{path}[i]")
        return "list" if item == "Any" else f"list[{item}]"

    def _object(self, shape: Schema, path: str) -> str:
        if not properties(shape):
            value = self.hint(shape.get("additionalProperties"), f"{path}[key]")
            return "dict" if value == "Any" else f"dict[str, {value}]"
        self._keys += len(properties(shape))
        entries = []
        for key, schema in properties(shape).items():
            hint = self.hint(schema, f"{path}[{_literal(key)}]")
            entries.append(
                f"{_literal(key)}: {hint if key in required(shape) else f'NotRequired[{hint}]'}"
            )
        return "{" + ", ".join(entries) + "}"
