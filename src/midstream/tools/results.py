"""Turns what a tool returned into JSON and images."""

import base64
import io
import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from midstream.live import is_table, shown
from midstream.messages import Image

IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
"""Providers reject a request that holds any other."""


class ResultError(Exception):
    """A tool ran, but its result cannot be passed on."""


@dataclass(frozen=True, slots=True)
class ToolResult:
    value: Any
    """A JSON value, in which a label such as `[image 1]` stands for each image."""
    text: str
    """The value as JSON."""
    images: tuple[Image, ...] = ()
    note: str = ""
    """What the tool said beside its value, for the model to read."""
    exact: Any = None
    """If it holds tables or binary data: `value`, with those in place of their summaries."""


@dataclass(frozen=True, slots=True)
class Illustrated:
    """A value with images or words beside it rather than inside it."""

    value: Any
    images: tuple[Image, ...]
    note: str = ""


def encode(name: str, returned: Any, max_bytes: int) -> ToolResult:
    from pydantic_core import PydanticSerializationError, SchemaSerializer, core_schema, to_json

    images: list[Image] = []
    note = ""
    if isinstance(returned, Illustrated):
        returned, images, note = returned.value, list(returned.images), returned.note
    held: dict[str, Any] = {}

    def hold(value: Any) -> Any:
        if not (is_table(value) or isinstance(value, bytes)):
            return _convert(value)
        held[token := secrets.token_hex(16)] = value
        return token

    try:
        try:
            data = to_json(returned, inf_nan_mode="null", fallback=hold)
        except PydanticSerializationError as error:
            if "utf-8" not in str(error):
                raise
            plain = SchemaSerializer(core_schema.any_schema()).to_python(returned)
            data = to_json(_without_binary(plain, hold), inf_nan_mode="null", fallback=hold)
    except (PydanticSerializationError, ValueError) as error:
        raise ResultError(
            f"{name} ran, but its result cannot be written as JSON: {error}"
        ) from error
    size = len(data) + sum(len(image.data) for image in images)
    size += sum(len(each) for each in held.values() if isinstance(each, bytes))
    if size > max_bytes:
        raise ResultError(
            f"{name} ran, but its result of {size:,} bytes is over the limit of {max_bytes:,}. "
            "Ask it for less."
        )

    def lift(found: dict[str, Any]) -> Any:
        if found.get("type") != "image" or found.keys() != {"media_type", "data", "type"}:
            return found
        if found["media_type"] not in IMAGE_TYPES or not isinstance(found["data"], str):
            return found
        images.append(Image(found["media_type"], found["data"]))
        return f"[image {len(images)}]"

    value = json.loads(data, object_hook=lift)
    if exact := held and [_with_held(value, held)]:
        value = shown(exact[0])
    text = json.dumps(value, ensure_ascii=False)
    return ToolResult(value, text, tuple(images), note, exact[0] if exact else None)


def _without_binary(value: Any, hold: Callable[[Any], Any]) -> Any:
    """Bytes that are text cross as text."""
    if isinstance(value, dict):
        return {key: _without_binary(each, hold) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_without_binary(each, hold) for each in value]
    if isinstance(value, bytes | bytearray):
        try:
            return value.decode()
        except UnicodeError:
            return hold(bytes(value))
    return value


def _with_held(value: Any, held: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _with_held(each, held) for key, each in value.items()}
    if isinstance(value, list):
        return [_with_held(each, held) for each in value]
    return held.get(value, value) if isinstance(value, str) else value


def _convert(value: Any) -> Any:
    """What pydantic does not know. Types are told by module, to import none of them."""
    packages = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    if "PIL" in packages and hasattr(value, "save"):
        png = io.BytesIO()
        (value if value.mode in ("RGB", "L") else value.convert("RGBA")).save(png, "PNG")
        return Image("image/png", base64.b64encode(png.getvalue()).decode())
    if "numpy" in packages and hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, memoryview):
        return bytes(value)
    raise TypeError(
        f"it holds a {type(value).__name__}. "
        "Return dicts, lists, text, numbers, tables, dataclasses or pydantic models."
    )
