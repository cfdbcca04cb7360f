"""An MCP server for the tests, which lists three tools a page. With `http`, it prints its port."""

import asyncio
import os
import socket
import sys

import uvicorn
from mcp.server.mcpserver import Audio, Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import BaseModel
from starlette.responses import Response


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        page = await super()._handle_list_tools(ctx, params)
        start = int(params.cursor) if params and params.cursor else 0
        page.next_cursor = str(start + 3) if start + 3 < len(page.tools) else None
        page.tools = page.tools[start : start + 3]
        return page


class Tide(BaseModel):
    harbour: str
    metres: float


server = Paged("harbour")
cancelled = asyncio.Event()


@server.tool(name="tide.height", annotations=ToolAnnotations(read_only_hint=True))
def tide(harbour: str) -> Tide:
    """High water today."""
    if harbour == "Atlantis":
        raise ToolError("no such harbour")
    return Tide(harbour=harbour, metres=2.5)


@server.tool(name="list")
def berths(count: int) -> list[int]:
    return list(range(count))


@server.tool(structured_output=False)
def chart():
    return ["The approach:", Image(data=b"png", format="png"), Audio(data=b"wav", format="wav")]


@server.tool()
async def dredge(ctx: Context) -> str:
    await ctx.report_progress(1, 4, "digging")
    try:
        await asyncio.Event().wait()
    finally:
        cancelled.set()


@server.tool()
async def wait_for_cancel() -> bool:
    return await cancelled.wait()


@server.tool()
def where() -> dict[str, str | int | None]:
    return {"pid": os.getpid(), "cwd": os.getcwd(), **{k: os.getenv(k) for k in ("GIVEN", "KEPT")}}


@server.tool()
def sink() -> str:
    print("\x1b[31mhull breached", file=sys.stderr, flush=True)
    os._exit(1)


def with_key(app):
    async def guarded(scope, receive, send):
        allowed = scope["type"] != "http" or (b"x-key", b"open") in scope["headers"]
        await (app if allowed else Response(status_code=401))(scope, receive, send)

    return guarded


if __name__ == "__main__":
    if "http" in sys.argv:
        listener = socket.create_server(("127.0.0.1", 0))
        print(listener.getsockname()[1], flush=True)
        config = uvicorn.Config(with_key(server.streamable_http_app()), log_level="critical")
        uvicorn.Server(config).run([listener])
    else:
        print("a banner that is not JSON", flush=True)
        print("chatter", file=sys.stderr)
        server.run()
