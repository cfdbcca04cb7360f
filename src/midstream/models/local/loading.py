"""Downloading and loading weights, once a process, with progress told and nothing printed."""

import io
import logging
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midstream.models.protocol import ModelError

if TYPE_CHECKING:
    from midstream.models.local.engine import Engine

_FILES = ["*.json", "*.jinja", "*.txt", "tokenizer.model", "model*.safetensors"]
_SECONDS_BETWEEN_NOTICES = 3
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


def downloaded(name: str) -> Path | None:
    """The folder of a whole copy on disk, if there is one. The hub is not asked."""
    from huggingface_hub import snapshot_download

    with suppress(OSError):
        folder = Path(snapshot_download(name, allow_patterns=_FILES, local_files_only=True))
        if _is_whole(folder):
            return folder
    return None


def fetch(name: str, tell: Callable[[str], None], abandoned: threading.Event) -> Path:
    """The model's folder. A whole copy on disk is used without asking the hub."""
    import httpx2
    from huggingface_hub import errors, snapshot_download

    try:
        if folder := downloaded(name):
            return folder
        progress = _progress(name, tell, abandoned)
        folder = Path(snapshot_download(name, allow_patterns=_FILES, tqdm_class=progress))
        tell(f"Downloaded {name}. Reading its weights.")
        return folder
    except errors.GatedRepoError:
        message = f"{name} is gated. Accept its terms on Hugging Face, and set HF_TOKEN."
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        message = f"{name} is no folder, and no model on Hugging Face. Check the name."
    except (OSError, httpx2.HTTPError) as error:
        said = str(error).strip().partition("\n")[0][:200]
        message = f"Cannot download {name}. Check the name, the network and the disk: {said}"
    raise ModelError(message)


def _is_whole(folder: Path) -> bool:
    shards = list(folder.glob("model*.safetensors"))
    count = shards[0].stem.partition("-of-")[2] if shards else ""
    small = (folder / name for name in ("config.json", "tokenizer.json", "tokenizer_config.json"))
    return len(shards) == int(count or 1) and all(path.exists() for path in small)


def _progress(name: str, tell: Callable[[str], None], abandoned: threading.Event) -> Any:
    from tqdm import tqdm  # type: ignore[import-untyped]

    told = 0.0

    class Progress(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **{**options, "file": io.StringIO()})

        def update(self, n: float | None = 1) -> None:
            nonlocal told
            if abandoned.is_set():
                raise ModelError(f"The download of {name} was stopped.")
            self.n += n or 0
            is_due = time.monotonic() - told > _SECONDS_BETWEEN_NOTICES
            if is_due and self.unit == "B" and (self.total or 0) > 20e6:
                told = time.monotonic()
                tell(f"Downloading {name}: {self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB.")

    return Progress


@contextmanager
def quiet() -> Iterator[None]:
    from transformers.utils import logging as bars

    hook = bars.set_tqdm_hook(
        lambda make, args, options: make(*args, **options | {"disable": True})
    )
    levels = {log: log.level for log in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    for log in levels:
        log.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        bars.set_tqdm_hook(hook)
        for log, level in levels.items():
            log.setLevel(level)
