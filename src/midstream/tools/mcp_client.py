"""Holds the connection to one MCP server."""

import asyncio
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TextIO, cast

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from midstream.guard.programs import guarded_environment
from midstream.tools.invoke import progress_sink
from midstream.tools.mcp_results import McpToolError, read_result
from midstream.tools.mcp_server import McpServer
from midstream.tools.results import Illustrated

_MAX_TOOLS = 10_000
_MAX_EVENT_BYTES = 64 * 2**20
_TAIL_BYTES = 1_500
_CONTROLS = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

# Without a handler, Python prints the SDK's tracebacks on the user's terminal.
for _name in ("mcp", "client"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class Connection:
    """The SDK's contexts must be left by the task that entered them, so one task holds them."""

    def __init__(self, server: McpServer, notify: Callable[[str], None], seconds: float) -> None:
        self.server = server
        self.listed: list[types.Tool] = []
        self.settled = asyncio.Event()
        """Set once the server has listed its tools, or has failed to."""
        self._notify = notify
        self._seconds = seconds
        self._client: Client | None = None
        self._status: int | None = None
        self._reported = False
        self._stop = asyncio.Event()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        # Unlike `Task.cancel`, a scope lets the SDK finish stopping the process.
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self.task = asyncio.create_task(self._hold())

    def stop(self) -> None:
        """Begin to close. `task` ends when the server is gone."""
        self._stop.set()
        if self._client is None:
            self._scope.cancel()

    async def call(self, tool: types.Tool, arguments: dict[str, Any]) -> Illustrated:
        """Cancelling this cancels the call on the server."""
        sink = progress_sink.get()

        async def progressed(progress: float, total: float | None, message: str | None) -> None:
            if sink:
                sink(progress, total, message or "")

        gone = f"The MCP server {self.server.name!r} is not connected"
        if self._client is None:
            raise McpToolError(f"{gone}, so {tool.name} did not run.")
        try:
            result = await self._client.call_tool(
                tool.name, arguments, progress_callback=progressed
            )
        except ConnectionClosedError as error:
            self._report("stopped answering")
            raise McpToolError(f"{gone} any more. {tool.name} may or may not have run.") from error
        except MCPError as error:
            raise McpToolError(f"The MCP server {self.server.name!r} says: {error}") from error
        self._reported = False
        return read_result(result, tool.output_schema)

    async def _hold(self) -> None:
        try:
            with self._scope:
                # A result that strays from its schema is still worth more than an error.
                async with Client(self._transport(), validate_tool_results=False) as client:
                    self.listed = await _list_tools(client)
                    self._client, self._scope.deadline = client, float("inf")
                    self.settled.set()
                    await self._stop.wait()
            self._report(f"did not start within {self._seconds:g} seconds")
        except Exception as error:
            stage = "stopped" if self.settled.is_set() else "did not start"
            self._report(f"{stage}: {self._explain(error)}")
        finally:
            self._client = None
            self.settled.set()
            self._stderr.close()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        server = self.server
        if server.command:
            command, args = os.fspath(server.command), [os.fspath(each) for each in server.args]
            cwd = os.fspath(server.cwd) if server.cwd else None
            env = guarded_environment(command, args, cwd, server.env or {})
            parameters = StdioServerParameters(command=command, args=args, env=env, cwd=cwd)
            async with stdio_client(parameters, cast(TextIO, self._stderr)) as streams:
                yield streams
            return

        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                self._status = response.status_code

        async with (
            httpx2.AsyncClient(
                headers=server.headers,
                timeout=httpx2.Timeout(30, read=None),  # The caller bounds each call.
                event_hooks={"response": [note_status]},
            ) as http,
            streamable_http_client(
                server.url or "",
                http_client=http,
                max_sse_event_size=_MAX_EVENT_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._status in (401, 403):
            return f"HTTP {self._status}. Check the key in its headers"
        if self._status and self._status >= 400:
            return f"HTTP {self._status}. Check that its url is a Streamable HTTP endpoint"
        if isinstance(error, FileNotFoundError):
            return f"{error.filename or self.server.command} was not found"
        if isinstance(error.__cause__, httpx2.LocalProtocolError):
            return "one of its headers is not legal"  # The error's own text would show the key.
        if isinstance(error, ConnectionClosedError):
            return "it exited" if self.server.command else "its url could not be reached"
        return str(error).rstrip(".") or type(error).__name__

    def _report(self, what: str) -> None:
        if self._reported or self._stop.is_set():
            return
        self._reported = True
        text = f"The MCP server {self.server.name!r} {what}. Going on without it."
        if tail := self._tail():
            text += f" Its last output:\n{tail}"
        self._notify(_CONTROLS.sub("", text))

    def _tail(self) -> str:
        if self._stderr.closed:
            return ""
        file = self._stderr
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return "\n".join(file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()[-10:])


async def _list_tools(client: Client) -> list[types.Tool]:
    if client.server_capabilities.tools is None:
        return []
    tools: dict[str, types.Tool] = {}
    cursors: list[str | None] = [None]
    while len(tools) <= _MAX_TOOLS:
        page = await client.list_tools(cursor=cursors[-1])
        tools |= {tool.name: tool for tool in page.tools}
        if not page.next_cursor or page.next_cursor in cursors:
            return list(tools.values())
        cursors.append(page.next_cursor)
    raise McpToolError(f"it lists over {_MAX_TOOLS:,} tools")
