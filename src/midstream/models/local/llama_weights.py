"""Chooses llama.cpp for a model that it can run, and finds or makes the GGUF file."""

import os
import re
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

from midstream.errors import missing_extra
from midstream.models.local.hub import SECONDS_BETWEEN_NOTICES, download, downloaded, fetch
from midstream.models.local.settings import Settings
from midstream.models.protocol import ModelError
from midstream.util.private import storing

Tell = Callable[[str], None]

_USUAL_QUANTISATION = "Q4_K_M"
_READY_MADE = {"HuggingFaceTB/SmolLM3-3B": "ggml-org/SmolLM3-3B-GGUF"}
"""By llama.cpp's makers. Each is a third of the download that a conversion needs."""
_GGUF_REPOSITORY = re.compile(r"([\w.-]+/[\w.-]+-gguf)(?::(\w+))?", re.IGNORECASE)


def find_weights(
    source: str, settings: Settings, tell: Tell, abandoned: threading.Event
) -> Path | None:
    """The GGUF file to run, or `None` if the model is for transformers."""
    path, repository = Path(source).expanduser(), _GGUF_REPOSITORY.fullmatch(source)
    is_gguf = not path.is_dir() and bool(repository or source.lower().endswith(".gguf"))
    if not (is_gguf or settings.engine == "llama.cpp" or _suits(settings)):
        return None
    if not _is_installed():
        raise ModelError(str(missing_extra(f"local:{source}", "local")))
    if repository and is_gguf:
        return _from_hub(repository[1], repository[2], tell, abandoned)
    if is_gguf:
        if not path.is_file():
            raise ModelError(f"There is no file {path}.")
        return path.resolve()
    if not path.is_dir() and (ready := _READY_MADE.get(source)) and not downloaded(source):
        with suppress(ModelError):
            return _from_hub(ready, None, tell, abandoned)
    weights = _converted(source, tell, abandoned)
    if not weights and settings.engine:
        raise ModelError(f"{source} cannot be converted here. Name a GGUF file or repository.")
    return weights


def is_on_disk(name: str) -> bool:
    from huggingface_hub import snapshot_download

    with suppress(OSError, KeyError):
        folder = Path(snapshot_download(_READY_MADE[name], local_files_only=True))
        if any(folder.glob("*.gguf")):
            return True
    return downloaded(name) is not None


def _is_installed() -> bool:
    return os.name == "posix" and all(map(find_spec, ("xllamacpp", "gguf", "huggingface_hub")))


def _suits(settings: Settings) -> bool:
    if settings.engine or settings.dtype or settings.image_size or not _is_installed():
        return False
    if settings.device:
        return settings.device == "cpu"
    if not (shutil.which("nvidia-smi") and find_spec("torch")):
        return True
    import xllamacpp

    # PyPI's wheel has no CUDA, and torch on a GPU is faster than it is on the CPU.
    return any("GPU" in device["type"].name for device in xllamacpp.get_device_info())


def _from_hub(name: str, kind: str | None, tell: Tell, abandoned: threading.Event) -> Path:
    kind = kind or _USUAL_QUANTISATION
    patterns = [f"*{each}*.gguf" for each in (kind.upper(), kind.lower())]

    def first_part(folder: Path) -> Path | None:
        found = sorted(path for pattern in patterns for path in folder.rglob(pattern))
        return next((path for path in found if "mmproj" not in path.name), None)

    if found := first_part(download(name, patterns, first_part, tell, abandoned)):
        return found
    raise ModelError(f"{name} has no {kind} file. Name one that it has, as in {name}:Q8_0.")


def _converted(source: str, tell: Tell, abandoned: threading.Event) -> Path | None:
    from huggingface_hub import cached_assets_path

    path = Path(source).expanduser()
    folder = path.resolve() if path.is_dir() else fetch(source, tell, abandoned)
    files = [each for each in sorted(folder.iterdir()) if each.is_file()]
    stamps = [(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    with storing(folder):
        kept = cached_assets_path("midstream", "gguf", sha256(bytes(folder)).hexdigest()[:16])
    target = kept / f"{sha256(repr(stamps).encode()).hexdigest()[:16]}.gguf"
    if target.exists():
        return target
    from midstream.models.local.gguf import can_convert, convert

    draft, told = target.with_suffix(f".{os.getpid()}"), 0.0

    def on_progress(share: float) -> None:
        nonlocal told
        if abandoned.is_set():
            raise ModelError(f"The conversion of {source} was stopped.")
        if time.monotonic() - told > SECONDS_BETWEEN_NOTICES:
            told, bar = time.monotonic(), ("█" * round(20 * share)).ljust(20, "░")
            tell(f"Quantising {source}, once: {bar} {share:.0%}")

    try:
        if not (any(folder.glob("model*.safetensors")) and can_convert(folder)):
            return None
        convert(folder, draft, on_progress)
        for outdated in kept.glob("*.gguf"):
            outdated.unlink(missing_ok=True)
        return draft.replace(target)
    except (ValueError, KeyError, TypeError):
        return None  # The files are damaged or unusual, and transformers can say which.
    except OSError as error:
        raise ModelError(f"Cannot write {target}: {error.strerror}.") from error
    finally:
        draft.unlink(missing_ok=True)
