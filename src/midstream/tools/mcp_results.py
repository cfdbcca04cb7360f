"""What an MCP tool returns, as a value for code."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from midstream.messages import Image
from midstream.tools.results import IMAGE_TYPES, Illustrated
from midstream.tools.schema import Schema, properties, required

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ContentBlock


class McpToolError(RuntimeError):
    """A tool of an MCP server failed, or its server did."""


def value_schema(output: Schema | None) -> Schema:
    """The schema of the values that `read_result` gives for a tool with this output schema."""
    if output is None:
        return {"type": "string"}
    if _wraps_one_value(output):
        return {"allOf": [output["properties"]["result"]], "$defs": output.get("$defs", {})}
    return output


def read_result(result: "CallToolResult", output: Schema | None) -> Illustrated:
    """The structured content, or else the text, with any images."""
    images: list[Image] = []
    texts = [_read_block(block, images) for block in result.content]
    text = "\n".join(texts)
    if result.is_error:
        raise McpToolError(text or "The tool failed, and gave no reason.")
    value: Any = result.structured_content
    if value is None:
        return Illustrated(text, tuple(images))
    if output and _wraps_one_value(output) and isinstance(value, dict):
        value = value.get("result", value)
    said = [each for each in texts if not _restates(each, result.structured_content)]
    return Illustrated(value, tuple(images), "\n".join(said))


def _restates(text: str, value: Any) -> bool:
    """Servers repeat structured content, or each of its parts, as text for older clients."""
    meanings = [text]
    with suppress(ValueError, RecursionError):
        meanings.append(json.loads(text))
    parts = [*value.values()] if isinstance(value, dict) else [value]
    items = [item for part in parts if isinstance(part, list) for item in part]
    return any(each in (value, *parts, *items) for each in meanings)


def _wraps_one_value(output: Schema) -> bool:
    """Structured content had to be an object until 2026, so SDKs put other values in `result`."""
    return list(properties(output)) == required(output) == ["result"]


def _read_block(block: "ContentBlock", images: list[Image]) -> str:
    from mcp.types import TextResourceContents

    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        return f"[{block.name}]({block.uri})"
    if block.type != "resource":
        media_type, data = block.mime_type, block.data
    elif isinstance(block.resource, TextResourceContents):
        return block.resource.text
    else:
        media_type, data = block.resource.mime_type or "binary", block.resource.blob
    if media_type not in IMAGE_TYPES:
        return f"[{media_type} data, left out]"
    images.append(Image(media_type, data))
    return f"[image {len(images)}]"
