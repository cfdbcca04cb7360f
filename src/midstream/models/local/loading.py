"""Loads weights, once a process, with progress told and nothing printed."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from midstream.models.local.hub import fetch
from midstream.models.local.llama_weights import find_weights
from midstream.models.local.settings import Settings
from midstream.models.protocol import ModelError

if TYPE_CHECKING:
    from midstream.models.local.engine import Engine
    from midstream.models.local.llama_server import LlamaServer

_servers: dict[tuple[object, ...], "LlamaServer"] = {}
_engines: dict[tuple[str, str | None, str | None], "Engine"] = {}


def load_engine(
    source: str,
    device: str | None,
    dtype: str | None,
    tell: Callable[[str], None],
    abandoned: threading.Event,
) -> "Engine":
    folder = Path(source).expanduser()
    key = (str(folder.resolve()) if folder.is_dir() else source, device, dtype)
    if key in _engines:
        return _engines[key]
    tell(f"Loading {source}.")
    with quiet():
        from safetensors import SafetensorError

        from midstream.models.local.engine import Engine

        if not folder.is_dir():
            folder = fetch(source, tell, abandoned)
        try:
            _engines[key] = Engine(folder, device, dtype)
        except SafetensorError as error:
            raise ModelError(
                f"The weights in {folder} are damaged, or only pointers, as after a git clone "
                "without LFS. Download them again."
            ) from error
        except (OSError, ValueError, ImportError) as error:
            said = str(error).strip().partition("\n")[0][:300]
            raise ModelError(
                f"Cannot load {source}: {said} local: needs a chat model with safetensors weights."
            ) from error
    return _engines[key]


def load_server(
    source: str,
    settings: Settings,
    context_tokens: int | None,
    tell: Callable[[str], None],
    abandoned: threading.Event,
) -> "LlamaServer | None":
    """`None` if the model is for transformers."""
    with _silenced("huggingface_hub", "gguf"):
        weights = find_weights(source, settings, tell, abandoned)
    if weights is None:
        return None
    from midstream.models.local.llama_server import LlamaServer

    key = weights, context_tokens, settings.device, settings.threads, settings.prompt_lookup
    if key not in _servers or not _servers[key].alive:
        tell(f"Loading {source}.")
        _servers[key] = LlamaServer(weights, settings, context_tokens)
    return _servers[key]


@contextmanager
def quiet() -> Iterator[None]:
    from transformers.utils import logging as bars

    hook = bars.set_tqdm_hook(
        lambda make, args, options: make(*args, **options | {"disable": True})
    )
    try:
        with _silenced("transformers", "huggingface_hub"):
            yield
    finally:
        bars.set_tqdm_hook(hook)


@contextmanager
def _silenced(*loggers: str) -> Iterator[None]:
    levels = {log: log.level for log in map(logging.getLogger, loggers)}
    for log in levels:
        log.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)
