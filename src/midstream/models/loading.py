"""From a name such as `ollama:smollm3` to a model."""

import os
import pkgutil
from typing import Any

from midstream.models.protocol import Model, ModelError
from midstream.models.providers import PROVIDERS

MANIFEST = "midstream-model.json"
"""The file that marks a taught model's folder."""
_TAUGHT = "midstream.train.taught.model:TaughtModel"


def load_model(
    name: str, *, base_url: str | None = None, client: Any = None, **settings: Any
) -> Model:
    """The model called `PROVIDER:NAME`. Nothing is imported or reached until it first streams.

    `client` is your own async SDK client. `settings` go into every request, except those that
    docs/models.md lists, such as `api_key`, `prices` and `extra_headers`.
    """
    prefix, _, model = (part.strip() for part in name.partition(":"))
    prefix = prefix.lower()
    known = [*PROVIDERS, "local"]
    if prefix not in known:
        from difflib import get_close_matches

        near = get_close_matches(prefix, known, n=1) if model else []
        raise ModelError(
            f"The model {name!r} names no provider. "
            + "".join(f"Did you mean '{each}:{model}'? " for each in near)
            + f"Write PROVIDER:NAME, with one of: {', '.join(known)}."
        )
    if not model:
        raise ModelError(f"The model {name!r} has no name. Write {prefix}:NAME.")
    if provider := PROVIDERS.get(prefix):
        from midstream.models.remote import RemoteModel

        return RemoteModel(provider, model, base_url, client, **{**provider.defaults, **settings})
    if base_url or client:
        raise ModelError(f"{name} runs in this process. For a server, use openai-chat:{model}.")
    if os.path.isfile(os.path.join(os.path.expanduser(model), MANIFEST)):
        taught: Model = pkgutil.resolve_name(_TAUGHT)(model, **settings)
        return taught
    from midstream.models.local import LocalModel

    return LocalModel(model, **settings)
