"""Serves Streamable HTTP, closed as `midstream serve` is."""

import asyncio
import signal
import socket
import sys
from collections.abc import Iterable

import uvicorn
from mcp.server.transport_security import TransportSecuritySettings

from midstream.apps.mcp.server import open_server
from midstream.apps.server.guard import LOOPBACK_HOSTS, Guard, token
from midstream.apps.settings import Settings
from midstream.errors import MidstreamError

_MAX_BODY_BYTES = 16 * 2**20
_SECONDS_TO_FINISH = 2


def serve_http(
    settings: Settings, host: str, port: int, hosts: Iterable[str], origins: Iterable[str]
) -> None:
    secret, is_new = token()
    name = f"[{host}]" if ":" in host else host

    async def serve(listener: socket.socket) -> None:
        async with open_server(settings) as server:
            app = server.streamable_http_app(
                max_request_body_size=_MAX_BODY_BYTES,
                # The guard checks Host and Origin.
                transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
            )
            guarded = Guard(
                app,
                token=secret,
                hosts=[*LOOPBACK_HOSTS, name, *hosts],
                origins=origins,
                max_body_bytes=_MAX_BODY_BYTES,
            )
            config = uvicorn.Config(
                guarded, log_level="warning", timeout_graceful_shutdown=_SECONDS_TO_FINISH
            )
            web = uvicorn.Server(config)
            # uvicorn raises a signal again once it has stopped, which is before our kernels have.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, web.handle_exit)
            print(f"Serving MCP at http://{name}:{listener.getsockname()[1]}/mcp", file=sys.stderr)
            shown = secret if is_new else "$MIDSTREAM_TOKEN"
            print(f"Send the header: Authorization: Bearer {shown}", file=sys.stderr)
            await web.serve([listener])

    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise MidstreamError(f"Cannot listen on {name}:{port}: {error.strerror}.") from None
    with listener:
        asyncio.run(serve(listener))
