"""Makes each provider's SDK client, from the user's settings and variables."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import httpx2

from midstream.errors import missing_extra
from midstream.models.protocol import ModelError
from midstream.models.providers import Provider

NO_KEY = "unset"
_AZURE_VERSION = "2024-10-21"
_AZURE_V1 = "/openai/v1"


@dataclass(frozen=True)
class _Access:
    provider: Provider
    url: str | None
    """The address that the user chose, if any."""
    key: str | None
    http: httpx2.AsyncClient

    def key_or_none_needed(self) -> str:
        """A server of the user's own seldom wants a key, and says so if it does."""
        return self.key or (NO_KEY if self.url else self.required_key())

    def required_key(self) -> str:
        if not self.key:
            raise ModelError(f"There is no key. Set {self.provider.keys[0]}, or pass api_key=.")
        return self.key


def make_client(
    sdk: Any, provider: Provider, url: str | None, key: str | None, http: httpx2.AsyncClient
) -> Any:
    named = "api_key" if key else provider.keys[0]
    key = (key or "").strip() or next(filter(None, map(variable, provider.keys)), None)
    if key and not (key.isascii() and key.isprintable()):
        raise ModelError(f"{named} holds a character that no key has. Copy it again.")
    return _MAKERS[provider.client](sdk, _Access(provider, _address(provider, url), key, http))


def variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _address(provider: Provider, base_url: str | None) -> str | None:
    if not (text := (base_url or variable(provider.url_variable)).strip().rstrip("/")):
        return None
    is_host = provider.client == "ollama" and "://" not in text
    try:
        url = httpx2.URL(f"http://{text}" if is_host else text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not (url.host or is_host):
        raise ModelError(
            f"The base URL, or {provider.url_variable}, is not an address. "
            "Write it like http://localhost:8000/v1."
        )
    if is_host:  # OLLAMA_HOST also says where the server listens.
        host = "127.0.0.1" if url.host in ("", "0.0.0.0", "::") else url.host
        url = url.copy_with(host=host, port=url.port or 11434)
    return str(url)


def _openai(sdk: Any, access: _Access) -> Any:
    # OpenAI's own variables are not for other providers' eyes.
    is_openai = access.provider.url_variable == "OPENAI_BASE_URL"
    private = {} if is_openai else {"OpenAI-Organization": sdk.omit, "OpenAI-Project": sdk.omit}
    return sdk.AsyncOpenAI(
        api_key=access.key_or_none_needed(),
        base_url=access.url or access.provider.url,
        http_client=access.http,
        default_headers=private,
    )


def _ollama(sdk: Any, access: _Access) -> Any:
    url = access.url.removesuffix("/v1") + "/v1" if access.url else access.provider.url
    return _openai(sdk, _Access(access.provider, url, access.key, access.http))


def _azure(sdk: Any, access: _Access) -> Any:
    if not access.url:
        raise ModelError("Set AZURE_OPENAI_ENDPOINT to https://RESOURCE.openai.azure.com.")
    key = access.required_key()
    if access.url.endswith(_AZURE_V1):  # This API has OpenAI's own paths, and no versions.
        return _openai(sdk, access)
    return sdk.AsyncAzureOpenAI(
        azure_endpoint=access.url.removesuffix("/openai"),
        api_version=variable("OPENAI_API_VERSION") or _AZURE_VERSION,
        http_client=access.http,
        **{"azure_ad_token" if key == variable("AZURE_OPENAI_AD_TOKEN") else "api_key": key},
    )


def _anthropic(sdk: Any, access: _Access) -> Any:
    is_token = access.key == variable("ANTHROPIC_AUTH_TOKEN") != variable("ANTHROPIC_API_KEY")
    key = None if is_token else access.key or (NO_KEY if access.url else None)
    url = access.url and access.url.removesuffix("/v1")  # The SDK adds this itself.
    client = sdk.AsyncAnthropic(api_key=key, base_url=url, http_client=access.http)
    if not (client.api_key or client.auth_token or client.credentials):
        access.required_key()
    return client


def _bedrock(sdk: Any, access: _Access) -> Any:
    if not find_spec("botocore"):
        raise missing_extra("Bedrock", "bedrock")
    try:
        return sdk.AsyncAnthropicBedrock(
            api_key=access.key, base_url=access.url, http_client=access.http
        )
    except ValueError as error:
        raise ModelError(str(error)) from None


def _vertex(sdk: Any, access: _Access) -> Any:
    if not (access.key or (find_spec("google") and find_spec("google.auth"))):
        raise missing_extra("Vertex AI", "vertex")
    if not variable("ANTHROPIC_VERTEX_PROJECT_ID"):
        raise ModelError("Set ANTHROPIC_VERTEX_PROJECT_ID to your Google Cloud project.")
    return sdk.AsyncAnthropicVertex(
        region=variable("CLOUD_ML_REGION") or "global",
        access_token=access.key,
        base_url=access.url,
        http_client=access.http,
    )


_MAKERS: dict[str, Callable[[Any, _Access], Any]] = {
    "openai": _openai,
    "ollama": _ollama,
    "azure": _azure,
    "anthropic": _anthropic,
    "bedrock": _bedrock,
    "vertex": _vertex,
}
