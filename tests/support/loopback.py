"""A real HTTP server on loopback that plays scripted replies in all three wire formats.

    with Loopback("Hello.", [Think("Hm."), "Looking.", call("price", ticker="A")]) as server:
        model = server.model("anthropic")  # or any other prefix, with base_url=server.url
        ...
        server.requests[0].body, server.requests[0].wait().tokens_sent

A reply is one step, a list of steps, or a function of the `Exchange` that returns either.

    "text"                   sent four characters a token; Token("text") is exactly one
    Think("text")            reasoning, sealed where the format seals it
    call(name, **arguments)  a native call; ToolCall(name, text) sends any argument text
    threading.Event()        wait until it is set
    0.5                      wait that many seconds
    LIMIT, DROP, STALL       end on the token limit; close the socket; send nothing more
    Hidden(4000)             tokens of reasoning that are billed and never sent
    End("content_filter")    end with this stop reason, as the provider spells it
    HttpError(429, "text")   the whole reply
    Raw(b"bytes")            a piece of the body; a reply that has one gets no framing

A history that the real provider would reject gets a 400, and uses up no reply.
"""

import asyncio
import json
import re
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field

from midstream.models import load_model
from tests.support.wires import WIRES

LIMIT, DROP, STALL = object(), object(), object()


@dataclass
class Token:
    text: str


@dataclass
class Think:
    text: str


@dataclass
class ToolCall:
    name: str
    arguments: str
    id: str | None = None


@dataclass
class End:
    reason: str
    explanation: str = ""


@dataclass
class Hidden:
    tokens: int


@dataclass
class Raw:
    data: bytes


@dataclass
class HttpError:
    status: int
    message: str = "The script says no."
    code: str | None = None


def call(name, /, **arguments):
    return ToolCall(name, json.dumps(arguments))


@dataclass
class Exchange:
    """One request, and how far its reply got."""

    path: str
    headers: dict
    body: dict
    connection: int
    """Counted from 1."""
    tokens_sent: int = 0
    hung_up: bool = False
    """The client left before the reply's end."""
    rejected: str | None = None
    over: threading.Event = field(default_factory=threading.Event)

    def wait(self):
        """Block until the reply has ended, or the client has left."""
        assert self.over.wait(30), "The reply is still going."
        return self


class Loopback:
    """`rate` is in tokens a second. `default` is the reply once the script has run out."""

    def __init__(self, *replies, rate=None, default=None, tls=None):
        self.replies = deque(replies)
        self.requests = []
        self.probes = []
        """The method and path of every request that was not a POST."""
        self.pages = {}
        """JSON to serve to a GET, by path."""
        self.connections = 0
        self._rate, self._default, self._tls = rate, default, tls
        self._seals = {}

    def model(self, prefix="openai-chat", name="toy", **settings):
        return load_model(f"{prefix}:{name}", base_url=self.base_url(prefix), **settings)

    def base_url(self, prefix):
        return self.origin if prefix in ("anthropic", "azure", "bedrock") else self.url

    def __enter__(self):
        ready = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=[self._serve(ready)], daemon=True)
        self._thread.start()
        assert ready.wait(30)
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, ready):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._talk, "127.0.0.1", 0, ssl=self._tls, backlog=999)
        scheme = "https" if self._tls else "http"
        self.origin = f"{scheme}://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self.url = f"{self.origin}/v1"
        ready.set()
        await self._stop.wait()
        server.close()

    async def _talk(self, reader, writer):
        """Read requests. Reading on while a reply plays is what shows a hang-up at once."""
        self.connections += 1
        connection, playing = self.connections, None
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                method, path, _ = first.split()
                pairs = (line.partition(":") for line in lines)
                headers = {name.lower(): value.strip() for name, _, value in pairs}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                if method != "POST":
                    self.probes.append((method, path))
                    _send_json(writer, 200 if path in self.pages else 404, self.pages.get(path))
                    continue
                self.requests.append(Exchange(path, headers, json.loads(body), connection))
                playing = asyncio.create_task(self._answer(self.requests[-1], writer))
        if playing:
            playing.cancel()
        writer.transport.abort()

    async def _answer(self, exchange, writer):
        try:
            path = exchange.path.partition("?")[0]
            wire = WIRES[re.split("[/:]", path)[-1]](exchange.body, len(self.requests), self._seals)
            exchange.rejected = wire.fault()
            steps = (
                [HttpError(400, exchange.rejected)] if exchange.rejected else self._next(exchange)
            )
            if steps and isinstance(error := steps[0], HttpError):
                body = {"error": {"message": error.message, "code": error.code}}
                _send_json(writer, error.status, body)
            else:
                await self._play(steps, wire, exchange, writer)
        except asyncio.CancelledError:
            exchange.hung_up = True
        except Exception:
            writer.transport.abort()
            raise
        finally:
            exchange.over.set()

    def _next(self, exchange):
        reply = self.replies.popleft() if self.replies else self._default
        if reply is None:
            return [HttpError(400, "The loopback server's script ran out.")]
        reply = reply(exchange) if callable(reply) else reply
        return list(reply) if isinstance(reply, list | tuple) else [reply]

    async def _play(self, steps, wire, exchange, writer):
        def send(data):
            if data and not writer.is_closing():
                writer.write(b"%x\r\n%s\r\n" % (len(data), data))

        writer.write(
            b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\n"
            b"transfer-encoding: chunked\r\n\r\n" % wire.media_type
        )
        framed = not any(isinstance(step, Raw) for step in steps)
        send(wire.start() if framed else b"")
        due = self._loop.time()
        for step in steps:
            if step is DROP:
                return writer.close()
            if step is STALL or isinstance(step, threading.Event):
                while step is STALL or not step.is_set():
                    await asyncio.sleep(0.002)
                due = self._loop.time()
            elif isinstance(step, int | float):
                due += step
                await asyncio.sleep(due - self._loop.time())
            elif isinstance(step, Hidden):
                exchange.tokens_sent += step.tokens
            elif step is not LIMIT and not isinstance(step, End):
                for token in _tokens(step, wire):
                    due += 1 / self._rate if self._rate else 0
                    await asyncio.sleep(due - self._loop.time())
                    send(token)
                    exchange.tokens_sent += 1
        wire.ending = next((step for step in steps if isinstance(step, End)), None)
        send(wire.end(exchange.tokens_sent, limited=LIMIT in steps) if framed else b"")
        return writer.write(b"0\r\n\r\n")


def _tokens(step, wire):
    def pieces(text):
        return [text[start : start + 4] for start in range(0, len(text), 4)]

    match step:
        case str():
            return map(wire.text, pieces(step))
        case Token(text):
            return [wire.text(text)]
        case Think(text):
            return map(wire.think, pieces(text))
        case ToolCall(name, arguments, id):
            return wire.call(id, name, pieces(arguments))
        case Raw(data):
            return [data]
    raise TypeError(f"{step!r} is no step of a reply.")


def _send_json(writer, status, value):
    body = b"" if value is None else json.dumps(value).encode()
    writer.write(
        b"HTTP/1.1 %d Scripted\r\ncontent-type: application/json\r\nretry-after-ms: 1\r\n"
        b"content-length: %d\r\n\r\n%s" % (status, len(body), body)
    )
