"""An HTTP proxy in the host: the sandbox's only way out, to the domains that are allowed."""

import asyncio
import base64
import hmac
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies, proxy_bypass

import h11

from midstream.errors import MidstreamError
from midstream.kernel.sandbox.domains import Domain, may_reach, parse_address

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CONNECT_SECONDS = 30
_HOP_HEADERS = (b"connection", b"host", b"keep-alive", b"proxy-authorization", b"proxy-connection")


class _Refused(Exception):
    def __init__(self, status: str, reason: str, headers: str = "") -> None:
        body = f"{reason}\n".encode()
        # Many clients show only the status line of a refused tunnel.
        head = f"HTTP/1.1 {status}\r\n{headers}connection: close\r\ncontent-length: {len(body)}"
        self.response = f"{head}\r\n\r\n".encode() + body


class Proxy:
    """`consider` is asked about each domain that is not in `allowed`, and may add it there."""

    def __init__(self) -> None:
        self.allowed: set[Domain] = set()
        self.consider: Callable[[Domain], Awaitable[None]] | None = None
        self.on_refused: Callable[[Domain], None] = lambda _: None
        self.password = secrets.token_hex(16)
        """Other users of this machine may be able to reach its port."""

    def allows(self, domain: Domain) -> bool:
        return any(each.covers(domain) for each in self.allowed)

    async def serve(self, client: Streams) -> None:
        reader, writer = client
        try:
            request = _parse(await reader.readuntil(b"\r\n\r\n"))
            self._check_password(request)
            target, is_tunnel = request.target.decode(), request.method == b"CONNECT"
            url = urlsplit(f"//{target}" if is_tunnel else target)
            if "*" in url.netloc or not (is_tunnel or url.scheme == "http"):
                raise _Refused("400 Bad Request", "This is a proxy. Give it a whole http:// URL.")
            named = Domain.parse(url.netloc)
            server = await self._connect(Domain(named.host, named.port or 80))
            if is_tunnel:
                writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            else:
                server[1].write(_forwarded(request))
            await splice(client, server)
        except _Refused as refused:
            writer.write(refused.response)
        except (MidstreamError, ValueError, h11.ProtocolError, asyncio.LimitOverrunError):
            writer.write(_Refused("400 Bad Request", "That is no proxy request.").response)
        except (OSError, EOFError):
            pass
        finally:
            writer.close()

    def _check_password(self, request: h11.Request) -> None:
        given = dict(request.headers).get(b"proxy-authorization", b"").rpartition(b" ")[2]
        if not hmac.compare_digest(given, base64.b64encode(f"sandbox:{self.password}".encode())):
            challenge = 'proxy-authenticate: Basic realm="sandbox"\r\n'
            raise _Refused("407 Proxy Authentication Required", "See $HTTPS_PROXY.", challenge)

    async def _connect(self, domain: Domain) -> Streams:
        assert domain.port
        if not (self.allows(domain) or domain.is_private) and self.consider:
            await self.consider(domain)
        if not self.allows(domain):
            raise self._forbid(domain, f"The sandbox may not connect to {domain.host}.")
        upstream = None if proxy_bypass(domain.host) else getproxies().get("https")
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                addresses = await self._addresses(domain, may_fail=bool(upstream))
                if upstream and not domain.is_private:
                    return await _tunnel(upstream, domain)
                # By address, as a second look-up could give another.
                for address in addresses[:-1]:
                    with suppress(OSError):
                        return await asyncio.open_connection(address, domain.port)
                return await asyncio.open_connection(addresses[-1], domain.port)
        except (OSError, EOFError, LookupError) as error:
            raise _Refused("502 Bad Gateway", f"{domain} cannot be reached: {error!r}") from None

    async def _addresses(self, domain: Domain, *, may_fail: bool) -> list[str]:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(
                domain.host, domain.port, type=socket.SOCK_STREAM
            )
        except OSError:
            if may_fail:  # Behind a company's proxy, outside names often do not resolve.
                return []
            raise
        addresses = filter(None, (parse_address(str(each[4][0])) for each in found))
        if usable := [str(a) for a in addresses if may_reach(a, domain.port or 0, self.allowed)]:
            return usable
        private = Domain(str(found[0][4][0]), domain.port)
        raise self._forbid(private, f"{domain.host} leads to a private address.")

    def _forbid(self, domain: Domain, reason: str) -> _Refused:
        self.on_refused(domain)
        return _Refused("403 Forbidden by the sandbox", reason)


def _parse(head: bytes) -> h11.Request:
    parser = h11.Connection(h11.SERVER)
    # Python's own client sends a CONNECT without the Host header that HTTP/1.1 requires.
    parser.receive_data(head.replace(b" HTTP/1.1\r\n", b" HTTP/1.0\r\n", head[:8] == b"CONNECT "))
    if not isinstance(request := parser.next_event(), h11.Request):
        raise ValueError
    return request


def _forwarded(request: h11.Request) -> bytes:
    """The head as a server takes it. The connection ends with it, as the next may go elsewhere."""
    url = urlsplit(request.target)
    path = (url.path or b"/") + (b"?" + url.query if url.query else b"")
    lines = [b"%s %s HTTP/%s" % (request.method, path, request.http_version)]
    lines += [b"%s: %s" % pair for pair in request.headers if pair[0] not in _HOP_HEADERS]
    return b"\r\n".join([*lines, b"host: " + url.netloc, b"connection: close", b"", b""])


async def _tunnel(proxy: str, domain: Domain) -> Streams:
    """Go on through the user's own proxy."""
    url = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    reader, writer = await asyncio.open_connection(url.hostname, url.port or 80)
    head = f"CONNECT {domain} HTTP/1.1\r\nhost: {domain}\r\n"
    if url.username:
        secret = unquote(f"{url.username}:{url.password or ''}").encode()
        head += f"proxy-authorization: Basic {base64.b64encode(secret).decode()}\r\n"
    writer.write(f"{head}\r\n".encode())
    if (status := (await reader.readuntil(b"\r\n\r\n")).split()[1]) != b"200":
        writer.close()
        raise OSError(f"your proxy answered {status.decode(errors='replace')[:9]}")
    return reader, writer


async def splice(one: Streams, other: Streams) -> None:
    """Pass bytes both ways, until both have ended."""

    async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while data := await reader.read(2**16):
                writer.write(data)
                await writer.drain()
            writer.write_eof()
        except (OSError, RuntimeError):
            writer.close()

    try:
        await asyncio.gather(pump(one[0], other[1]), pump(other[0], one[1]))
    finally:
        one[1].close()
        other[1].close()
