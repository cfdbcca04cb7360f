"""Holds the connection to one MCP server."""

import asyncio
import logging
import os
import re
import tempfile
import webbrowser
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TextIO, cast

import anyio
import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from midstream.guard.programs import guarded_environment
from midstream.tools.invoke import progress_sink
from midstream.tools.mcp_listing import list_tools, tidy_listing
from midstream.tools.mcp_results import McpToolError, read_result
from midstream.tools.mcp_server import McpServer
from midstream.tools.results import Illustrated
from midstream.util.home import home
from midstream.util.private import make_private
from midstream.util.threads import on_thread

_SIGN_IN_SECONDS = 300
_SLOW_SECONDS = 15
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
        self.listings = 0
        """How often the tools have been listed. It grows when the server says that they changed."""
        self.instructions = self.failure = ""
        self.settled = asyncio.Event()
        """Set once the server has listed its tools, or has failed to."""
        self._notify = notify
        self._seconds = seconds
        self._client: Client | None = None
        self._status: int | None = None
        self._reported = False
        self._stopping = self._expired = self._stale = False
        self._wake, self._current = asyncio.Event(), asyncio.Event()
        self._stderr = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        # Unlike `Task.cancel`, a scope lets the SDK finish stopping the process.
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold())

    def stop(self) -> None:
        """Begin to close. `task` ends when the server is gone."""
        self._stopping = True
        self._wake.set()
        if self._client is None:
            self._scope.cancel()

    async def call(self, tool: types.Tool, arguments: dict[str, Any]) -> Illustrated:
        """Cancelling this cancels the call on the server."""
        sink = progress_sink.get()

        async def progressed(progress: float, total: float | None, message: str | None) -> None:
            if sink:
                sink(progress, total, message or "")

        gone = f"The MCP server {self.server.name!r} is not connected"
        for may_renew in (True, False):
            await self._current.wait()
            if (client := self._client) is None:
                raise McpToolError(f"{gone}, so {tool.name} did not run.")
            try:
                result = await client.call_tool(tool.name, arguments, progress_callback=progressed)
                break
            except ConnectionClosedError as error:
                self._report("stopped answering")
                unknown = f"{gone} any more. {tool.name} may or may not have run."
                raise McpToolError(unknown) from error
            except MCPError as error:
                # A server that has forgotten the session ran nothing, so the call can go again.
                if not (may_renew and isinstance(error, SessionNotFoundError)):
                    said = f"The MCP server {self.server.name!r} says: {error}"
                    raise McpToolError(said) from error
                self._expired |= client is self._client
                self._ask_for_upkeep()
        self._reported = False
        with suppress(TimeoutError):  # The call may have changed the tools.
            await asyncio.wait_for(self._current.wait(), _SLOW_SECONDS)
        return read_result(result, tool.output_schema)

    async def _hold(self) -> None:
        waiting = f"Still waiting for the MCP server {self.server.name!r} to start."
        self._slow = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._notify, waiting)
        try:
            with self._scope:
                while not self._stopping:
                    await self._hold_session()
            self._report(f"did not start within {self._seconds:g} seconds")
        except Exception as error:
            stage = "stopped" if self.settled.is_set() else "did not start"
            self._report(f"{stage}: {self._explain(error)}")
        finally:
            self._client = None
            self._settle()
            self._stderr.close()

    async def _hold_session(self) -> None:
        self._scope.deadline = anyio.current_time() + self._seconds
        self._client, self._expired, self._stale = None, False, True
        client = Client(
            self._transport(),
            # A result that strays from its schema is still worth more than an error.
            validate_tool_results=False,
            middleware=[tidy_listing],
            message_handler=self._notice_change,
        )
        async with client, anyio.create_task_group() as group:
            self.instructions = client.instructions or ""
            if getattr(client.server_capabilities.tools, "list_changed", False):
                group.start_soon(self._listen, client)
            while not (self._stopping or self._expired):
                self._wake.clear()
                if self._stale:
                    self._stale = False
                    listed = await list_tools(client)
                    self.listings += listed != self.listed
                    self.listed = listed
                    continue
                self._client, self._scope.deadline = client, float("inf")
                self._settle()
                await self._wake.wait()
            group.cancel_scope.cancel()

    async def _listen(self, client: Client) -> None:
        """From the revision of 2026 on, a server sends changes only to those who ask."""
        with suppress(Exception):
            async with client.listen(tools_list_changed=True) as changes:
                async for _ in changes:
                    await self._notice_change(types.ToolListChangedNotification())

    async def _notice_change(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale = True
            self._ask_for_upkeep()

    def _ask_for_upkeep(self) -> None:
        if not self.task.done():
            self._current.clear()
            self._wake.set()

    def _settle(self) -> None:
        self._slow.cancel()
        self.settled.set()
        self._current.set()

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
                auth=self._auth(),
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

    def _auth(self) -> Any:
        if self.server.oauth is not True:
            return self.server.oauth or None
        from mcp.client.oauth import BrowserAuth, FileOAuthStore

        async def open_url(url: str) -> None:
            self._scope.deadline += _SIGN_IN_SECONDS
            self._notify(f"Sign in to the MCP server {self.server.name!r} at {url}")
            await on_thread(lambda: webbrowser.open(url))

        store = FileOAuthStore(make_private(home() / "mcp"), encryption_key=None)
        return BrowserAuth("Midstream", store=store, open_url=open_url).for_server(
            self.server.url or ""
        )

    def _explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if self._status in (401, 403) and self.server.oauth:
            return f"the sign-in failed: {str(error)[:300].rstrip('.')}"
        if self._status in (401, 403):
            return f"HTTP {self._status}. Check the key in its headers, or set oauth to sign in"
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
        if self._reported or self._stopping:
            return
        self._reported = True
        said = _CONTROLS.sub("", f"The MCP server {self.server.name!r} {what}.")
        tail = _CONTROLS.sub("", f" Its last output:\n{tail}") if (tail := self._tail()) else ""
        self.failure = said + tail
        if self.settled.is_set() or not self.server.required:
            self._notify(f"{said} Going on without it.{tail}")

    def _tail(self) -> str:
        if self._stderr.closed:
            return ""
        file = self._stderr
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
        return "\n".join(file.read(_TAIL_BYTES).decode(errors="replace").strip().splitlines()[-10:])
