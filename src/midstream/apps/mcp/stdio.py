"""Serves the one client that started us."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any, cast

from mcp.server.stdio import stdio_server

from midstream.apps.mcp.server import Service
from midstream.apps.settings import Settings
from midstream.apps.stdio import MAX_MESSAGE_BYTES, claim_stdio, warn


def serve_stdio(settings: Settings) -> None:
    asyncio.run(_serve(settings))


async def _serve(settings: Settings) -> None:
    advice = "An MCP client starts this command: see docs/mcp-server.md. For HTTP, add --port."
    pipes = cast(Any, _Pipes(*await claim_stdio(advice)))
    async with Service(settings) as service, stdio_server(pipes, pipes) as (read, write):
        await service.server.run(read, write, service.server.create_initialization_options())


class _Pipes:
    """What the SDK uses of two text files. Its own are read on a thread that no signal stops."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def __aiter__(self) -> AsyncIterator[str]:
        try:
            async for line in self._reader:
                yield line.decode(errors="replace")
        except ValueError:
            warn(f"Stopping, as a message was over the limit of {MAX_MESSAGE_BYTES:,} bytes.")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        with suppress(ConnectionError):  # the client has left, which ends the input too
            await self._writer.drain()
