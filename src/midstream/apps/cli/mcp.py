"""`midstream mcp`: the tools behind one `run_code`, for any MCP client."""

from typing import Annotated

from typer import Option

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


@takes_settings
def mcp(
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="Serve Streamable HTTP here, not stdio."),
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Listen here. Default: 127.0.0.1.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer to this host name too.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="Accept this Origin header too.")
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Be an MCP server: one sandboxed run_code tool, with all your tools inside it.

    If a model is named, the agent is a tool too.
    """
    if port is not None:
        from midstream.apps.mcp.http import serve_http

        serve_http(settings, host or "127.0.0.1", port, allow_host or (), allow_origin or ())
    elif host or allow_host or allow_origin:
        raise MidstreamError("--host, --allow-host and --allow-origin are for HTTP. Add --port.")
    else:
        from midstream.apps.mcp.stdio import serve_stdio

        serve_stdio(settings)
