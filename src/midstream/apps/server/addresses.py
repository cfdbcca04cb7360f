"""The addresses that a server listens on and answers to."""

import re
import socket

from midstream.errors import MidstreamError

_ORIGIN = re.compile(r"https?://[^/*\s]+")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise MidstreamError(
            f"Cannot listen on {host} port {port}: {reason}. Choose another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def in_url(host: str) -> str:
    return f"[{host}]" if ":" in host else host


def origin(text: str) -> str:
    if not _ORIGIN.fullmatch(site := text.strip().lower().rstrip("/")):
        raise MidstreamError(
            f"--allow-origin takes one site, as https://app.example, not {text!r}."
        )
    return site
