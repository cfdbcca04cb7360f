"""The providers, as data. A server's differences from its wire format are its `Dialect`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal


@dataclass(frozen=True)
class Dialect:
    limit_field: str = "max_tokens"
    """OpenAI's reasoning models refuse this name, and Ollama ignores the newer one."""
    cache_marks: bool = False
    """Whether a Chat Completions request marks what to cache, as Anthropic's models need."""
    unsigned_call: Mapping[str, Any] | None = None
    """What stands in for the signature of a call that another model made."""
    always_reasoning: bool = False
    """Whether every assistant message must have `reasoning_content`."""
    asks_for_usage: bool = True
    eager_input: bool = True


@dataclass(frozen=True)
class Provider:
    prefix: str
    wire: Literal["chat", "responses", "messages"]
    keys: tuple[str, ...]
    """The variables that may hold its key."""
    url_variable: str
    url: str | None = None
    """`None` leaves the address to the SDK."""
    listed_as: str | None = None
    """Its id in the price list."""
    protocol: Literal["fence", "native"] = "native"
    client: Literal["openai", "azure", "ollama", "anthropic", "bedrock", "vertex"] = "openai"
    dialect: Dialect = Dialect()
    stall_timeout: float = 300
    defaults: Mapping[str, Any] = field(default_factory=dict)
    """Settings that are sent unless the user gives others."""
    if_unreachable: str = "Check that the server runs, and the network"
    if_not_found: str = "Check the model's name, {model!r}, and the address."

    def dialect_at(self, host: str, model: str) -> Dialect:
        changes = (each for name, each in _HOSTS.items() if host.endswith(name))
        marks = self.dialect.cache_marks and model.startswith("anthropic/")
        return replace(self.dialect, cache_marks=marks, **next(changes, {}))


_HOSTS: dict[str, dict[str, Any]] = {
    "api.openai.com": {"limit_field": "max_completion_tokens"},
    "api.deepseek.com": {"always_reasoning": True},
}
_OPENAI = ("OPENAI_API_KEY",), "OPENAI_BASE_URL"
_ALL = (
    Provider(
        "anthropic",
        "messages",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "ANTHROPIC_BASE_URL",
        listed_as="anthropic",
        client="anthropic",
    ),
    Provider(
        "openai",
        "responses",
        *_OPENAI,
        listed_as="openai",
        if_not_found=f"{Provider.if_not_found} "
        "If the server has only Chat Completions, use openai-chat:{model}.",
    ),
    Provider("openai-chat", "chat", *_OPENAI, listed_as="openai", protocol="fence"),
    Provider(
        "ollama",
        "chat",
        ("OLLAMA_API_KEY",),
        "OLLAMA_HOST",
        "http://127.0.0.1:11434/v1",
        protocol="fence",
        client="ollama",
        # It is silent while it reads the prompt, which on a CPU can take many minutes.
        stall_timeout=1800,
        # Unless told, this endpoint samples at 1, whatever the Modelfile says.
        defaults={"temperature": 0},
        if_unreachable="Start it with `ollama serve`",
        if_not_found="Run `ollama pull {model}`, or see `ollama list`.",
    ),
    Provider(
        "openrouter",
        "chat",
        ("OPENROUTER_API_KEY",),
        "OPENROUTER_BASE_URL",
        "https://openrouter.ai/api/v1",
        listed_as="openrouter",
        dialect=Dialect(cache_marks=True),
    ),
    Provider(
        "gemini",
        "chat",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "GEMINI_BASE_URL",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        listed_as="google",
        dialect=Dialect(
            unsigned_call={"google": {"thought_signature": "skip_thought_signature_validator"}}
        ),
    ),
    Provider(
        "azure",
        "chat",
        ("AZURE_OPENAI_API_KEY", "AZURE_OPENAI_AD_TOKEN"),
        "AZURE_OPENAI_ENDPOINT",
        listed_as="azure",
        client="azure",
        dialect=Dialect(limit_field="max_completion_tokens"),
    ),
    Provider(
        "bedrock",
        "messages",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "ANTHROPIC_BEDROCK_BASE_URL",
        listed_as="aws",
        client="bedrock",
    ),
    Provider(
        "vertex",
        "messages",
        ("ANTHROPIC_VERTEX_ACCESS_TOKEN",),
        "ANTHROPIC_VERTEX_BASE_URL",
        listed_as="google",
        client="vertex",
    ),
)
PROVIDERS = {provider.prefix: provider for provider in _ALL}
