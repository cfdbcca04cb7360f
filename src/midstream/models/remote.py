"""A model behind an HTTP API."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from midstream.events import Notice
from midstream.messages import Usage
from midstream.models.anthropic_messages import Messages
from midstream.models.chat import Chat
from midstream.models.failures import (
    http_failure,
    stream_failure,
    unreachable,
)
from midstream.models.listing import Listing
from midstream.models.options import Options, size_by_name
from midstream.models.protocol import Delta, ModelError, Request, ToolsRefused, Truncated
from midstream.models.providers import Provider
from midstream.models.refusals import Refusals
from midstream.models.responses import Responses
from midstream.models.sse import SPLITTERS
from midstream.models.wire import Json, Target, Wire

if TYPE_CHECKING:
    from httpx2 import Response

    from midstream.models.connection import ModelConnection

_WIRES: dict[str, type[Wire]] = {"chat": Chat, "responses": Responses, "messages": Messages}
_DRAIN_SECONDS = 0.25
_MOST_PAUSES = 20


class RemoteModel:
    def __init__(
        self, provider: Provider, model: str, base_url: str | None, client: Any, /, **settings: Any
    ) -> None:
        self._options = Options.take_from(settings)
        self.name = f"{provider.prefix}:{model}"
        self.protocol = provider.protocol
        self.starts_in_think = self._options.starts_in_think
        self.context_tokens = self._options.context_tokens
        """Unless it was given, it is known from the first reply on, where it can be."""
        self.max_retries = self._options.max_retries
        self.size = self._options.size or size_by_name(
            model, "small" if provider.client == "ollama" else "large"
        )
        self.hosted = provider.client != "ollama"
        if client and self._options.api_key:
            raise ModelError("Give api_key or client, not both: a client has its own key.")
        if base_url and client:
            raise ModelError("Give base_url or client, not both: a client has its own address.")
        try:
            json.dumps(settings, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise ModelError(f"Settings go into the request, so must be JSON: {error}.") from None
        self._provider, self._model = provider, model
        self._base_url, self._client = base_url, client
        self.base_url = re.sub(r"(?<=//)[^/]*@|\?.*", "", base_url or "")
        """The address that was given, without any credentials in it."""
        self._max_tokens = settings.pop("max_tokens", None)
        self._settings = settings
        self._patience = (
            self._options.stall_timeout or self._options.timeout or provider.stall_timeout
        )
        self._sdk: Any = None
        self._listing: Listing | None = None
        self._connections: dict[asyncio.AbstractEventLoop, ModelConnection] = {}
        self._has_answered = False
        self._refusals = Refusals()

    def price(self, usage: Usage, cache_written: int = 0) -> float | None:
        if self._options.prices is None and self._listing:
            return self._listing.price(usage, cache_written)
        return self._options.price(usage, cache_written)

    async def aclose(self) -> None:
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await self._close_if_unused(connection)

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        if self._sdk is None:
            self._sdk = await asyncio.to_thread(self._import)
        sdk_error = (
            self._sdk.AnthropicError if self._provider.wire == "messages" else self._sdk.OpenAIError
        )
        connection = None
        try:
            connection = self._connect()
            connection.streams += 1
            async with aclosing(self._reply(connection, request)) as deltas:
                async for delta in deltas:
                    yield delta
        except (ModelError, sdk_error) as error:
            said = f"{self.name}: {error}"
            said = connection.without_keys(said) if connection else said
            if isinstance(error, ToolsRefused):
                self.protocol = "fence"
                raise ToolsRefused(said) from None
            cause = error if isinstance(error, ModelError) else ModelError(said)
            raise ModelError(said, cause.kind, cause.retry_after) from None
        finally:
            if connection:
                connection.streams -= 1
                await self._close_if_unused(connection)

    async def _close_if_unused(self, connection: "ModelConnection") -> None:
        """Another agent may still be streaming from this model when one closes it."""
        if not connection.streams and connection not in list(self._connections.values()):
            await connection.aclose()

    def _connect(self) -> "ModelConnection":
        from midstream.models.connection import ModelConnection

        loop = asyncio.get_running_loop()
        if loop not in self._connections:
            for closed in [each for each in list(self._connections) if each.is_closed()]:
                self._connections.pop(closed, None)
            connection = ModelConnection(
                self._sdk, self._provider, self._base_url, self._client, self._options
            )
            self._connections[loop] = connection
        return self._connections[loop]

    def _import(self) -> Any:
        from midstream.models.connection import load_sdk

        if self._provider.listed_as:
            import genai_prices.data  # noqa: F401

        return load_sdk(self._provider)

    async def _settle_in(self, connection: "ModelConnection") -> None:
        """The server has begun to answer."""
        connection.open_spare()
        if self._has_answered:
            return
        self._has_answered = True
        if listed_as := self._provider.listed_as:
            self._listing = Listing.find(self._model, str(connection.url), listed_as)
        if self._listing and not self.context_tokens:
            self.context_tokens = self._listing.model.context_window
        if self._provider.client == "ollama" and not self.context_tokens:
            self.context_tokens = await connection.ollama_context(self._model)

    async def _reply(
        self, connection: "ModelConnection", request: Request
    ) -> AsyncGenerator[Delta, None]:
        request = replace(request, max_tokens=request.max_tokens or self._max_tokens)
        if self._refusals.hides_a_new_image(request):
            yield Notice(f"{self.name} has refused this image. Going on without it.", "warning")
        usual = self._provider.dialect_at(connection.url.host, self._model)
        while True:  # Each turn gives up something more, so this ends.
            target = Target(self._provider.prefix, self._refusals.dialect(usual))
            sent = self._refusals.sendable(request)
            wire = _WIRES[self._provider.wire](sent, target, self.starts_in_think)
            try:
                response = await self._ask(connection, wire)
                break
            except ModelError as error:
                if (news := self._refusals.learn(error, sent, target.dialect)) is None:
                    raise
            if news:
                yield Notice(f"{self.name} {news}", "warning")
        for _ in range(_MOST_PAUSES):
            try:
                await self._settle_in(connection)
                async with aclosing(self._read(wire, response)) as deltas:
                    async for delta in deltas:
                        yield delta
            except BaseException:
                connection.wants_spare = True
                raise
            finally:
                await response.aclose()
            if not wire.paused:
                return
            response = await self._ask(connection, wire := wire.resumed())
        await response.aclose()
        yield Truncated("other", f"It paused {_MOST_PAUSES} times.")

    async def _ask(self, connection: "ModelConnection", wire: Wire) -> "Response":
        url, sdk = str(connection.url).rstrip("/"), self._sdk
        try:
            return await connection.post(wire.path, self._body(wire), self._patience)
        except sdk.APIStatusError as error:
            said = error.status_code, error.response.headers, error.body
            raise http_failure(*said, self._provider, self._model, url) from None
        except sdk.APIConnectionError as error:
            import httpx2

            if isinstance(cause := error.__cause__, httpx2.ReadError | httpx2.RemoteProtocolError):
                raise ModelError(f"{url} hung up without an answer.", "transient") from None
            if isinstance(cause, httpx2.ReadTimeout):
                raise self._stalled() from None
            raise unreachable(self._provider, url, error, seen=self._has_answered) from None
        except Exception as error:  # A cloud's own library looks for its credentials.
            if self._provider.client not in ("bedrock", "vertex"):
                raise
            raise ModelError(f"The request could not be signed: {error}") from None

    def _body(self, wire: Wire) -> Json:
        ours = wire.body()
        body = {"model": self._model, **ours, **self._settings, "stream": True}
        if "tools" in ours and "tools" in self._settings:  # The provider's own tools join ours.
            body["tools"] = [*ours["tools"], *self._settings["tools"]]
        return {key: value for key, value in body.items() if value is not None}

    async def _read(self, wire: Wire, response: "Response") -> AsyncGenerator[Delta, None]:
        import httpx2

        kind = response.headers.get("content-type", "").partition(";")[0].strip()
        if not (make_splitter := SPLITTERS.get(kind.lower())):
            raise ModelError(f"This is no model's stream, but {kind[:80]!r}. Check the address.")
        splitter = make_splitter()
        async with aclosing(response.aiter_bytes()) as chunks:
            try:
                async for chunk in chunks:
                    for data in splitter.feed(chunk):
                        for delta in self._deltas(wire, data):
                            yield delta
                    if wire.over:
                        break
            except (httpx2.ReadTimeout, self._sdk.APITimeoutError):
                raise self._stalled() from None
            except (httpx2.HTTPError, self._sdk.APIConnectionError):
                raise ModelError("The connection dropped mid-reply.", "transient") from None
            if not wire.whole:
                raise ModelError("The stream ended before the reply did.", "transient")
            if wire.usage:
                yield self._priced(wire.usage, wire, estimated=wire.paused)
            for delta in () if wire.paused else wire.finish():
                yield delta
            # Only a body that is read to its end leaves the connection fit for another request.
            with suppress(TimeoutError, httpx2.HTTPError, self._sdk.APIConnectionError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    async for _ in chunks:
                        pass

    def _deltas(self, wire: Wire, data: bytes) -> Iterator[Delta]:
        if data.startswith(b"[DONE]"):
            wire.whole = wire.over = True
        if wire.over:
            return
        counted = wire.usage
        try:
            event = _loads(data)
            if error := event.get("error"):
                raise stream_failure(error)
            yield from wire.read(event)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            start = data[:200].decode(errors="replace")
            raise ModelError(f"The server sent nonsense: {start!r}", "transient") from None
        if wire.usage and wire.usage is not counted and not wire.over:
            yield self._priced(wire.usage, wire, estimated=True)

    def _priced(self, usage: Usage, wire: Wire, *, estimated: bool) -> Usage:
        reported = usage.cost is not None and self._options.prices is None
        cost = usage.cost if reported else self.price(usage, wire.cache_written)
        return replace(usage, cost=cost, estimated=estimated)

    def _stalled(self) -> ModelError:
        return ModelError(
            f"The server sent nothing for {self._patience:g} s. "
            "If it is only slow, raise the setting stall_timeout.",
            "transient",
        )


def _loads(data: bytes) -> Any:
    import pydantic_core

    try:
        return pydantic_core.from_json(data)
    except ValueError:  # It is the quicker by far, but refuses a token that splits a character.
        return json.loads(data.decode(errors="replace"))
