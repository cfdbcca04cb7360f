"""An OpenAPI 3 description as tools, one for each operation."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from midstream.errors import MidstreamError
from midstream.tools.context import Context
from midstream.tools.openapi_calls import Operation
from midstream.tools.tool import Tool

Json = dict[str, Any]
Headers = Mapping[str, str] | Callable[[Context], Mapping[str, str]]

_METHODS = ("get", "head", "post", "put", "patch", "delete")
_NOT_PARAMETERS = ("accept", "content-type", "authorization")  # OpenAPI says to ignore these.
_MOST_LINKS = 50


class ApiTools(list[Tool]):
    """A list that `--tools` knows to offer."""


def load_openapi(
    description: str | os.PathLike[str] | Mapping[str, Any],
    *,
    base_url: str | None = None,
    headers: Headers | None = None,
    operations: Iterable[str] = ("*",),
) -> list[Tool]:
    """The operations of an API as tools. `GET` and `HEAD` are read-only.

    Args:
        description: A JSON or YAML file in OpenAPI 3.0 or 3.1, or its content as a dict.
        base_url: Where the API is. By default, the description's first server.
        headers: Sent with each request, and never shown to the model. It may be a function of the
            `Context`, for a key that belongs to the request.
        operations: Patterns of the tool names to keep.
    """
    document = dict(description) if isinstance(description, Mapping) else _read(Path(description))
    if not str(document.get("openapi", "")).startswith("3."):
        raise MidstreamError("This is not OpenAPI 3. Convert a Swagger 2 description first.")
    base_url = base_url or _server(document)
    if urlsplit(base_url).scheme not in ("http", "https"):
        raise MidstreamError("The description does not say where the API is. Pass base_url=.")
    patterns = [operations] if isinstance(operations, str) else list(operations)
    tools = ApiTools()
    for path, item in (document.get("paths") or {}).items():
        item = _followed(document, item) if path.startswith("/") else {}
        for method in filter(item.get, _METHODS):
            name = item[method].get("operationId") or re.sub(r"\W+", "_", method + path).strip("_")
            if any(fnmatchcase(name, each) for each in patterns):
                operation = Operation(method.upper(), base_url.rstrip("/"), path, headers or {})
                tools.append(_tool(document, name, operation, item))
    if not tools:
        raise MidstreamError(f"The description has no operation that matches {patterns}.")
    return tools


def _read(path: Path) -> Json:
    import yaml

    try:
        data = path.expanduser().read_bytes()
        found = json.loads(data) if path.suffix.lower() == ".json" else yaml.safe_load(data)
        # YAML reads an unquoted status as a number, and a date as a date.
        return dict(json.loads(json.dumps(found, default=str)))
    except (OSError, ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        raise MidstreamError(f"Cannot read the OpenAPI description {path}: {error}") from None


def _server(document: Json) -> str:
    server = (document.get("servers") or [{}])[0]
    values = server.get("variables", {})
    return re.sub(
        r"{(.+?)}", lambda m: str(values.get(m[1], {}).get("default")), server.get("url", "")
    )


def _tool(document: Json, name: str, operation: Operation, item: Json) -> Tool:
    spec, known, required = item[operation.method.lower()], {}, []
    listed = [
        _followed(document, p) for p in (*item.get("parameters", ()), *spec.get("parameters", ()))
    ]
    preset = () if callable(operation.headers) else map(str.lower, operation.headers)
    hidden = {*_NOT_PARAMETERS, *preset}
    for each in {(each["in"], each["name"]): each for each in listed}.values():
        if each["in"] == "header" and each["name"].lower() in hidden:
            continue
        is_taken = each["name"] in known or (each["name"] == "body" and "requestBody" in spec)
        key = f"{each['name']}_in_{each['in']}" if is_taken else each["name"]
        known[key], operation.parameters[key] = _schema(each), each
        required += [key] if each.get("required") or each["in"] == "path" else []
    if body := _followed(document, spec.get("requestBody", {})):
        operation.media_type = min(body["content"], key=lambda kind: "json" not in kind)
        known["body"] = _schema(body | body["content"][operation.media_type])
        required += ["body"] if body.get("required") else []
    schema = {
        "type": "object",
        "properties": known,
        "required": required,
        "additionalProperties": False,
    }
    described = "\n\n".join(filter(None, [spec.get("summary"), spec.get("description")]))
    return Tool(
        operation.call,
        name=name,
        description=described or f"{operation.method} {operation.path}",
        parameters=_self_contained(document, schema),
        read_only=operation.method in ("GET", "HEAD"),
    )


def _schema(holder: Json) -> Json:
    contents: list[Json] = [holder, *holder.get("content", {}).values()]
    schema = next((each["schema"] for each in contents if "schema" in each), None)
    described = {"description": holder["description"]} if holder.get("description") else {}
    return (schema if isinstance(schema, dict) else {}) | described


def _self_contained(document: Json, schema: Json) -> Json:
    """Copies what the schema refers to into its `$defs`. A type may refer to itself."""
    names: dict[str, str] = {}

    def moved(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(moved, value))
        if not isinstance(value, dict):
            return value
        copied = {key: moved(each) for key, each in value.items()}
        if isinstance(link := value.get("$ref"), str):
            name = re.sub(r"\W", "_", link.removeprefix("#/components/schemas/"))
            while names.setdefault(name, link) != link:
                name += "_"
            copied["$ref"] = f"#/$defs/{name}"
        return copied

    schema = dict(moved(schema))
    definitions: Json = {}
    while missing := [name for name in names if name not in definitions]:
        definitions |= {name: moved(_target(document, names[name])) for name in missing}
    return schema | ({"$defs": definitions} if definitions else {})


def _followed(document: Json, value: Json) -> Json:
    for _ in range(_MOST_LINKS):
        if "$ref" not in value:
            return value
        value = _target(document, value["$ref"])
    raise MidstreamError(f"The description's $ref {value['$ref']} leads in a circle.")


def _target(document: Any, link: str) -> Any:
    if not link.startswith("#/"):
        raise MidstreamError(f"The description refers to another file, {link}. Bundle it first.")
    try:
        for step in unquote(link[2:]).split("/"):
            step = step.replace("~1", "/").replace("~0", "~")
            document = document[int(step) if isinstance(document, list) else step]
    except (LookupError, TypeError, ValueError):
        raise MidstreamError(f"The description has nothing at {link}.") from None
    return document
