"""The tools of MCP servers, as `Tool`s."""

import asyncio
import builtins
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from midstream.errors import MidstreamError
from midstream.text import clip
from midstream.tools.approval import matches
from midstream.tools.mcp_config import read_mcp_config
from midstream.tools.mcp_results import McpToolError, value_schema
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool
from midstream.util.names import identifier

if TYPE_CHECKING:
    from mcp import types

    from midstream.tools.mcp_client import Connection

__all__ = ["McpServer", "connect", "read_mcp_config"]

START_SECONDS = 60
"""Long enough for `npx` or `uvx` to fetch a server."""
_INSTRUCTION_CHARS = 4_000


@asynccontextmanager
async def connect(
    servers: Iterable[McpServer], notify: Callable[[str], None], taken: Collection[str] = ()
) -> AsyncIterator["ServerTools"]:
    """Start the servers side by side, and give their tools. Any task may leave the context.

    A server that fails, now or later, is named through `notify`. A tool whose name is `taken`,
    is another server's too or is one of Python's built-ins gets its server's name in front.
    """
    servers = list(dict.fromkeys(servers))
    if not servers:
        yield ServerTools([], taken)
        return
    name, count = Counter(server.name for server in servers).most_common(1)[0]
    if count > 1:
        raise MidstreamError(f"Two MCP servers are named {name!r}. Rename one of them.")
    from midstream.tools.mcp_client import Connection

    connections = [Connection(server, notify, START_SECONDS) for server in servers]
    try:
        for connection in connections:
            await connection.settled.wait()
            if connection.failure and connection.server.required:
                raise MidstreamError(connection.failure)
        yield ServerTools(connections, taken)
    finally:
        for connection in connections:
            connection.stop()
        await asyncio.wait([connection.task for connection in connections])


class ServerTools(list[Tool]):
    """The servers' tools, and what the model should know of the servers."""

    def __init__(self, connections: list["Connection"], taken: Collection[str]) -> None:
        self._connections, self._taken = connections, taken
        self.version = -1
        self.refresh()

    def refresh(self) -> int:
        """Take in what the servers have changed. Returns a number that grows with each change."""
        if (version := sum(each.listings for each in self._connections)) != self.version:
            self.version, self[:] = version, _tools(self._connections, self._taken)
        return version

    @property
    def briefing(self) -> str:
        return "\n\n".join(filter(None, map(_briefing, self._connections)))


def _briefing(connection: "Connection") -> str:
    name = connection.server.name
    if connection.failure and not connection.listed:
        return (
            f"The MCP server {name!r} did not start, so its tools are missing. "
            "If the task needs them, say so, and do not guess."
        )
    said = clip(connection.instructions.strip(), _INSTRUCTION_CHARS)
    return said and f"The MCP server {name!r} says this of its tools:\n{said}"


def _wanted(connection: "Connection") -> list["types.Tool"]:
    server = connection.server
    return [
        each
        for each in connection.listed
        if matches(each.name, server.tools) and not matches(each.name, server.exclude)
    ]


def _tools(connections: list["Connection"], taken: Collection[str]) -> list[Tool]:
    owners = Counter(identifier(name) for name in {*taken, *vars(builtins)})
    for connection in connections:
        owners.update({identifier(listed.name) for listed in _wanted(connection)})
    used = set(owners)
    tools = []
    for connection in connections:
        for listed in _wanted(connection):
            name = listed.name
            if owners[identifier(name)] > 1 or not name.strip():
                name = f"{connection.server.name}_{name}"
                while identifier(name) in used:
                    name += "2"
                used.add(identifier(name))
            tools.append(_tool(connection, listed, name))
    return tools


def _tool(connection: "Connection", listed: "types.Tool", name: str) -> Tool:
    async def call(**arguments: Any) -> Any:
        return await connection.call(listed, arguments)

    call.__qualname__ = f"{listed.name} of the MCP server {connection.server.name!r}"
    claims_read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    tool = Tool(
        call,
        name=name,
        description=listed.description or listed.title or "",
        parameters=listed.input_schema | {"type": "object"},
        read_only=connection.server.trust_read_only and claims_read_only,
    )
    tool._returns = value_schema(listed.output_schema)
    tool._raises = (McpToolError,)
    return tool
