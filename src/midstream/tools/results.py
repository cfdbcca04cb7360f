"""Turns what a tool returned into JSON and images."""

import base64
import io
import json
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True, slots=True)
class Illustrated:
    """A value with images or words beside it rather than inside it."""

    value: Any
    images: tuple[Image, ...]
    note: str = ""


def encode(name: str, returned: Any, max_bytes: int) -> ToolResult:
    from pydantic_core import PydanticSerializationError, to_json

    images: list[Image] = []
    note = ""
    if isinstance(returned, Illustrated):
        returned, images, note = returned.value, list(returned.images), returned.note
    try:
        data = to_json(returned, inf_nan_mode="null", fallback=_convert)
    except (PydanticSerializationError, ValueError) as error:
        raise ResultError(
            f"{name} ran, but its result cannot be written as JSON: {error}"
        ) from error
    size = len(data) + sum(len(image.data) for image in images)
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
    return ToolResult(value, json.dumps(value, ensure_ascii=False), tuple(images), note)


def _convert(value: Any) -> Any:
    """What pydantic does not know. Types are told by module, to import none of them."""
    packages = {each.__module__.partition(".")[0] for each in type(value).__mro__}
    if "PIL" in packages and hasattr(value, "save"):
        png = io.BytesIO()
        (value if value.mode in ("RGB", "L") else value.convert("RGBA")).save(png, "PNG")
        return Image("image/png", base64.b64encode(png.getvalue()).decode())
    if "numpy" in packages and hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"it holds a {type(value).__name__}. "
        "Return dicts, lists, text, numbers, dataclasses or pydantic models."
    )
