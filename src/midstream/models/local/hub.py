"""Downloads from Hugging Face, with progress told and nothing printed."""

import io
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from midstream.models.protocol import ModelError

_FILES = ["*.json", "*.jinja", "*.txt", "tokenizer.model", "model*.safetensors"]
SECONDS_BETWEEN_NOTICES = 3


def downloaded(name: str) -> Path | None:
    """The folder of a whole copy on disk, if there is one. The hub is not asked."""
    return _on_disk(name, _FILES, _is_whole)


def fetch(name: str, tell: Callable[[str], None], abandoned: threading.Event) -> Path:
    """The folder of a model's safetensors weights."""
    return download(name, _FILES, _is_whole, tell, abandoned)


def download(
    name: str,
    patterns: list[str],
    is_whole: Callable[[Path], object],
    tell: Callable[[str], None],
    abandoned: threading.Event,
) -> Path:
    """A whole copy on disk is used without asking the hub."""
    import httpx2
    from huggingface_hub import errors, snapshot_download

    try:
        if folder := _on_disk(name, patterns, is_whole):
            return folder
        progress = _progress(name, tell, abandoned)
        folder = Path(snapshot_download(name, allow_patterns=patterns, tqdm_class=progress))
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


def _on_disk(name: str, patterns: list[str], is_whole: Callable[[Path], object]) -> Path | None:
    from huggingface_hub import snapshot_download

    with suppress(OSError):
        folder = Path(snapshot_download(name, allow_patterns=patterns, local_files_only=True))
        if is_whole(folder):
            return folder
    return None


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
            is_due = time.monotonic() - told > SECONDS_BETWEEN_NOTICES
            if is_due and self.unit == "B" and (self.total or 0) > 20e6:
                told = time.monotonic()
                tell(f"Downloading {name}: {self.n / 1e6:,.0f} of {self.total / 1e6:,.0f} MB.")

    return Progress
