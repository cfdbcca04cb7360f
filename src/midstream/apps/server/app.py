"""The server's routes, behind its guard."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from midstream.apps.server import agui, files, routes
from midstream.apps.server.courier import Courier
from midstream.apps.server.encoding import reply
from midstream.apps.server.guard import Guard
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal
from midstream.errors import MidstreamError
from midstream.util.files import FileError

_PAGE = Path(__file__).parent / "page"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),
]
_FILE_STATUSES = {
    "not-found": 404,
    "too-large": 413,
    "path-outside-workspace": 403,
    "protected-path": 403,
    "hard-link": 403,
}


def make_app(
    hub: Hub,
    courier: Courier,
    *,
    token: str,
    hosts: Sequence[str],
    origins: Sequence[str],
    max_body_bytes: int,
) -> ASGIApp:
    page = {
        f"/page/{file.relative_to(_PAGE)}": file
        for file in _PAGE.rglob("*")
        if file.suffix in _MEDIA_TYPES
    }
    page["/"] = page.pop("/page/index.html")
    app = Starlette(
        routes=[
            Route("/agui", agui.run, methods=["POST"]),
            Route("/about", routes.about),
            Route("/conversations", routes.conversations),
            Route("/conversations/{id}", routes.conversation, methods=["GET", "PATCH", "DELETE"]),
            Route("/conversations/{id}/events", routes.events),
            WebSocketRoute("/conversations/{id}/events", routes.socket),
            Route("/conversations/{id}/commands", routes.command, methods=["POST"]),
            Route("/conversations/{id}/export", routes.export),
            Route("/conversations/{id}/variables", routes.variables),
            Route("/conversations/{id}/variables/{name}", routes.variables),
            Route("/conversations/{id}/files", files.listing),
            Route(
                "/conversations/{id}/files/{path:path}",
                files.file,
                methods=["GET", "PUT", "DELETE"],
            ),
            *(Route(path, _static(file)) for path, file in page.items()),
        ],
        exception_handlers=dict.fromkeys(
            [MidstreamError, HTTPException, ClientDisconnect], _refuse
        ),
    )
    app.state.hub, app.state.courier, app.state.max_body_bytes = hub, courier, max_body_bytes
    guarded = Guard(
        app, token=token, hosts=hosts, origins=origins, max_body_bytes=max_body_bytes, public=page
    )
    # Outside the guard, as a browser's preflight request carries no token.
    shared = CORSMiddleware(
        guarded, origins, ["GET", "POST", "PUT", "PATCH", "DELETE"], allow_headers=["*"]
    )
    return _with_headers(shared)


def _static(file: Path) -> Callable[[Request], Awaitable[Response]]:
    async def serve(_: Request) -> Response:
        return Response(file.read_bytes(), media_type=_MEDIA_TYPES[file.suffix])

    return serve


async def _refuse(_: HTTPConnection, error: Exception) -> Response:
    match error:
        case Refusal(status=status):
            pass
        case FileError(cause=cause):
            status = _FILE_STATUSES.get(cause, 400)
        case HTTPException(status_code=status, detail=detail):
            return reply({"error": f"{detail}. The routes are in docs/server.md."}, status)
        case _:
            status = 503
    return reply({"error": str(error)}, status)


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
