"""Keeps a server closed: a bearer token, known hosts and origins, and a cap on bodies."""

import hmac
import json
import os
import re
import secrets
from collections.abc import Iterable

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from midstream.errors import MidstreamError

TOKEN_SUBPROTOCOL = "bearer."
"""A browser's WebSocket cannot set headers, so it offers this, then the token, as a subprotocol."""

# What is allowed in both a header and a subprotocol.
_TOKEN = re.compile(r"[A-Za-z0-9._~+-]+")
_PORT = re.compile(r":\d+$")


def token() -> tuple[str, bool]:
    """`MIDSTREAM_TOKEN`, or else a new token, and whether it is new."""
    if not (named := os.environ.get("MIDSTREAM_TOKEN", "").strip()):
        return secrets.token_urlsafe(32), True
    if not _TOKEN.fullmatch(named):
        raise MidstreamError(
            "MIDSTREAM_TOKEN may hold only letters, digits and . _ ~ + -. "
            "Make one with: openssl rand -hex 32"
        )
    return named, False


class Guard:
    """ASGI middleware. A refusal is JSON: `{"error": "what to fix"}`.

    Args:
        hosts: The names that a `Host` header may hold, on any port, in lower case.
        origins: The other sites whose pages may call, as `addresses.origin` gives them. Our own
            pages may, and so may clients that are not browsers, which send no `Origin`.
        public: The exact paths that need no token.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        token: str,
        hosts: Iterable[str],
        origins: Iterable[str],
        max_body_bytes: int,
        public: Iterable[str] = (),
    ) -> None:
        self._app, self._token, self._max_body_bytes = app, token.encode(), max_body_bytes
        self._hosts, self._origins, self._public = set(hosts), set(origins), set(public)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
        elif refusal := self._refusal(scope):
            await _refuse(scope, send, *refusal)
        elif scope["type"] == "http":
            await self._pass_capped(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        if _PORT.sub("", host) not in self._hosts:
            return 421, f"This server does not answer to the host {host!r}. See --allow-host."
        if origin and origin not in (f"http://{host}", f"https://{host}", *self._origins):
            return 403, f"Pages from {origin!r} may not call this server. See --allow-origin."
        if scope["path"] not in self._public and not self._has_token(scope, headers):
            return 401, "The token is missing or wrong. Send it as: Authorization: Bearer TOKEN"
        length = headers.get("content-length", "")
        if length.isdecimal() and float(length) > self._max_body_bytes:
            return self._too_large()
        return None

    def _has_token(self, scope: Scope, headers: dict[str, str]) -> bool:
        scheme, _, credentials = headers.get("authorization", "").partition(" ")
        offered = [credentials.strip()] if scheme.lower() == "bearer" else []
        for subprotocol in scope.get("subprotocols", ()):
            if subprotocol.startswith(TOKEN_SUBPROTOCOL):
                offered.append(subprotocol.removeprefix(TOKEN_SUBPROTOCOL))
        return bool(offered) and hmac.compare_digest(offered[0].encode(), self._token)

    def _too_large(self) -> tuple[int, str]:
        return 413, f"The body is over the limit of {self._max_body_bytes:,} bytes."

    async def _pass_capped(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A chunked body states no length. Past the cap, the app sees a client that has left."""
        room, answering = self._max_body_bytes, False

        async def receive_capped() -> Message:
            nonlocal room
            if room >= 0:
                message = await receive()
                if (room := room - len(message.get("body", b""))) >= 0:
                    return message
                if not answering:
                    await _refuse(scope, send, *self._too_large())
            return {"type": "http.disconnect"}

        async def send_unless_refused(message: Message) -> None:
            nonlocal answering
            answering = True
            if room >= 0:
                await send(message)

        try:
            await self._app(scope, receive_capped, send_unless_refused)
        except Exception:
            if room >= 0:
                raise


async def _refuse(scope: Scope, send: Send, status: int, reason: str) -> None:
    body = json.dumps({"error": reason}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status == 401:
        headers.append((b"www-authenticate", b"Bearer"))
    kind = "http.response" if scope["type"] == "http" else "websocket.http.response"
    await send({"type": f"{kind}.start", "status": status, "headers": headers})
    await send({"type": f"{kind}.body", "body": body})
