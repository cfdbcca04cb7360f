"""Lists an MCP server's tools, so that one odd schema does not cost the others."""

from collections.abc import Awaitable, Callable
from typing import Any

from mcp import Client, types

from midstream.tools.dialects import modern
from midstream.tools.mcp_results import McpToolError
from midstream.tools.schema import Schema, properties, required

_MAX_TOOLS = 10_000


async def list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(tools) <= _MAX_TOOLS:
        page = await client.list_tools(cursor=cursors[-1], cache_mode="refresh")
        tools |= {tool.name: tool for tool in page.tools}
        if not page.next_cursor or page.next_cursor in cursors:
            return list(tools.values())
        cursors.append(page.next_cursor)
    raise McpToolError(f"it lists over {_MAX_TOOLS:,} tools")


async def tidy_listing(message: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    """The SDK's middleware, as the SDK refuses a whole page for one tool that breaks the spec."""
    result = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named = [t for t in result["tools"] if isinstance(t, dict) and isinstance(t.get("name"), str)]
    return {**result, "tools": [*map(_tidy, named)]}


def _tidy(tool: dict[str, Any]) -> dict[str, Any]:
    kept = {k: tool[k] for k in ("name", "title", "description") if isinstance(tool.get(k), str)}
    kept["inputSchema"] = _as_object(tool.get("inputSchema"))
    if isinstance(output := tool.get("outputSchema"), dict):
        is_object = output.get("type") == "object"
        kept["outputSchema"] = _as_object(output if is_object else _wrapped(output))
    if isinstance(hints := tool.get("annotations"), dict):
        kept["annotations"] = {"readOnlyHint": hints.get("readOnlyHint") is True}
    return kept


def _wrapped(output: Schema) -> Schema:
    """As the SDKs describe a value that is no object."""
    shared: Schema = {key: output[key] for key in ("$defs", "definitions") if key in output}
    return {"properties": {"result": output}, "required": ["result"], **shared}


def _as_object(given: Any) -> Schema:
    schema = modern(given) if isinstance(given, dict) else {}
    if "properties" in schema:
        schema["properties"] = {
            key: each if isinstance(each, dict) else {} for key, each in properties(schema).items()
        }
    if "required" in schema:
        schema["required"] = required(schema)
    return schema | {"type": "object"}
