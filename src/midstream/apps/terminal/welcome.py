"""Before the first chat with no model named: offer a provider whose key is set, or the download."""

import os
import sys
from contextlib import suppress

from midstream.apps.config import user_config_path
from midstream.errors import MidstreamError
from midstream.models.default import DEFAULT_MODEL

# A model to start with, by the variable that holds its provider's key.
_SUGGESTED = {
    "ANTHROPIC_API_KEY": "anthropic:claude-sonnet-4-6",
    "OPENAI_API_KEY": "openai:gpt-5.4",
    "GEMINI_API_KEY": "gemini:gemini-3.5-flash",
    "GOOGLE_API_KEY": "gemini:gemini-3.5-flash",
    "OPENROUTER_API_KEY": "openrouter:anthropic/claude-sonnet-4.6",
}
_HOW_TO_NAME = "Name a model with --model, such as --model anthropic:NAME or --model ollama:NAME."


def choose_model() -> str | None:
    """Asks on the plain terminal. `None` keeps the default model, with nothing asked."""
    offers = {name: f"{key} is set" for key, name in _SUGGESTED.items() if os.environ.get(key)}
    is_here = _is_downloaded()
    if not offers:
        question = f"No model was named. Download {DEFAULT_MODEL} (up to 6 GB) to run here? [y/N] "
        if is_here or _ask(question).lower() in ("y", "yes"):
            return None
        raise MidstreamError(f"Nothing was downloaded. {_HOW_TO_NAME}")
    offers[DEFAULT_MODEL] = (
        f"small, runs on this machine{'' if is_here else ', up to 6 GB to fetch'}"
    )
    numbered = {str(number): name for number, name in enumerate(offers, 1)}
    listed = "".join(f"  {n}. {name} ({offers[name]})\n" for n, name in numbered.items())
    answer = _ask(f"No model was named.\n{listed}Type a number or PROVIDER:NAME [1]: ")
    while ":" not in (name := numbered.get(answer or "1", answer)):
        answer = _ask(f"Type a number from 1 to {len(numbered)}, or PROVIDER:NAME: ")
    return name


def how_to_keep(name: str) -> str:
    return f'To always use this model, put model = "{name}" in {user_config_path()}'


def _ask(question: str) -> str:
    try:
        return input(question).strip()
    except (EOFError, KeyboardInterrupt):
        print(file=sys.stderr)
        raise MidstreamError(_HOW_TO_NAME) from None


def _is_downloaded() -> bool:
    """Without the `local` extra nothing can be downloaded, and the first task says so."""
    with suppress(ImportError):
        from midstream.models.local.llama_weights import is_on_disk

        return is_on_disk(DEFAULT_MODEL.partition(":")[2])
    return True
