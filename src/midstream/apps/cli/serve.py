"""`midstream serve`: the agent over HTTP."""

from importlib.util import find_spec
from typing import Annotated

from typer import Option

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import missing_extra


@takes_settings
def serve(
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8765,
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="Answer to this host name too.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="URL", help="Let this site's pages call the server.")
    ] = None,
    max_runs: Annotated[int, Option(min=1, metavar="N", help="Tasks running at once.")] = 128,
    max_body_mb: Annotated[int, Option(min=1, metavar="N", help="One request or upload.")] = 64,
    idle_timeout: Annotated[
        float, Option(min=0, metavar="SECONDS", help="Save and stop a kernel left this long.")
    ] = 600,
    *,
    settings: Settings,
) -> None:
    """Serve the agent: a web page, AG-UI over SSE, and a WebSocket.

    Clients send the token in $MIDSTREAM_TOKEN. If there is none, one is made and printed.
    """
    if not all(map(find_spec, ["starlette", "uvicorn", "websockets", "ag_ui"])):
        raise missing_extra("midstream serve", "server")
    from midstream.apps.server import serving

    options = serving.Options(
        host=host,
        port=port,
        hosts=allow_host or (),
        origins=allow_origin or (),
        max_runs=max_runs,
        max_body_mb=max_body_mb,
        idle_seconds=idle_timeout,
    )
    serving.serve(settings, options)
