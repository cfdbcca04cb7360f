"""An SDK client on one event loop. The SDK does the auth and the request."""

import asyncio
import importlib
import json
import ssl
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.request import getproxies

import httpx2
from pydantic_core import PydanticSerializationError, to_json

from midstream.models.clients import NO_KEY, make_client, variable
from midstream.models.options import Options
from midstream.models.protocol import ModelError
from midstream.models.providers import Provider
from midstream.models.transport import Transport

_IDLE_SECONDS = 120  # Statements may run for minutes between two requests.


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def load_sdk(provider: Provider) -> Any:
    """The slow part of a first request, to be run on a thread."""
    _tls()
    return importlib.import_module("anthropic" if provider.wire == "messages" else "openai")


class ModelConnection:
    def __init__(
        self, sdk: Any, provider: Provider, base_url: str | None, client: Any, options: Options
    ) -> None:
        self._provider, self._options = provider, options
        self._http: httpx2.AsyncClient | None = None
        if client is None:
            self._http = _http_client(sdk)
            client = make_client(sdk, provider, base_url, options.api_key, self._http)
        elif not _is_async_client(sdk, client):
            raise ModelError(
                f"Give an async client from the {sdk.__name__} package, "
                f"not {type(client).__name__}."
            )
        self._client = client
        self.url: httpx2.URL = client.base_url.copy_with(username=None, password=None, query=None)
        self.streams = 0
        self.wants_spare = True
        """Whether no idle connection is known to be open, as at the start and after a cut."""
        self._warming: set[asyncio.Task[None]] = set()

    async def post(self, path: str, body: Any, patience: float) -> httpx2.Response:
        """The open response. Posting by path skips the SDK's per-field request transform."""
        options: dict[str, Any] = {
            "timeout": httpx2.Timeout(patience, connect=10),
            "max_retries": 0,  # The agent has the one layer of retries.
            "headers": dict(self._options.extra_headers),
            "params": dict(self._options.extra_query),
        }
        if self._provider.wire != "messages":
            options["security"] = {"bearer_auth": True}
        try:
            content = to_json(body)
        except PydanticSerializationError:  # A lone surrogate, as in a file name that is not UTF-8.
            content = json.dumps(body, ensure_ascii=False).encode(errors="replace")
            body = json.loads(content)
        # Bytes spare the SDK a slower encoding, but a cloud's client may read the body.
        is_plain = self._http and self._provider.client in ("openai", "ollama", "anthropic")
        payload = {"content": content} if is_plain else {"body": body}
        response: httpx2.Response = await self._client.post(
            path, cast_to=httpx2.Response, options=options, stream=True, **payload
        )
        return response

    def open_spare(self) -> None:
        """Shake hands for the next step while this one streams, since a cut ends a connection.

        The pool opens connections only for requests, so this sends a HEAD with no key.
        """
        if self._http and self.url.scheme == "https" and self.wants_spare:
            self.wants_spare = False
            task = asyncio.create_task(self._preconnect(self._http))
            self._warming.add(task)
            task.add_done_callback(self._warming.discard)

    async def _preconnect(self, http: httpx2.AsyncClient) -> None:
        with suppress(httpx2.HTTPError):
            await http.head(self.url, timeout=10, follow_redirects=False)

    async def ollama_context(self, model: str) -> int | None:
        """Ollama drops the start of a long history silently, so we must know its window."""
        with suppress(httpx2.HTTPError, ValueError, LookupError, TypeError):
            if self._http:
                running = (await self._http.get(self.url.join("../api/ps"), timeout=5)).json()
                windows = {each["name"]: each["context_length"] for each in running["models"]}
                return int(windows.get(model) or windows[f"{model}:latest"])
        return None

    def without_keys(self, text: str) -> str:
        keys = [
            getattr(self._client, name, None) for name in ("api_key", "auth_token", "access_token")
        ]
        for key in [*keys, *map(variable, self._provider.keys)]:
            if isinstance(key, str) and len(key) > len(NO_KEY):
                text = text.replace(key, "[key]")
        return text

    async def aclose(self) -> None:
        """A client that the user gave us stays open."""
        for task in self._warming:
            task.cancel()
        await asyncio.gather(*self._warming, return_exceptions=True)
        if self._http:
            await self._http.aclose()


def _http_client(sdk: Any) -> Any:
    if getproxies().keys().isdisjoint({"http", "https", "all"}):
        return sdk.DefaultAsyncHttpxClient(transport=Transport(_tls(), _IDLE_SECONDS))
    # The SDK's own transport is slower, but knows every kind of proxy, and NO_PROXY.
    limits = httpx2.Limits(max_keepalive_connections=100, keepalive_expiry=_IDLE_SECONDS)
    try:
        return sdk.DefaultAsyncHttpxClient(verify=_tls(), limits=limits)
    except ImportError:
        raise ModelError(
            "A SOCKS proxy is set, as by ALL_PROXY. Run `pip install socksio`, or unset it."
        ) from None
    except ValueError as error:
        raise ModelError(f"The proxy that is set cannot be used: {error}") from None


def _is_async_client(sdk: Any, client: Any) -> bool:
    is_the_sdks = any(kind.__module__.startswith(sdk.__name__) for kind in type(client).__mro__)
    return is_the_sdks and hasattr(client, "__aenter__")
