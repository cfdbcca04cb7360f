"""Texts as vectors, from a sentence-transformers model that runs on this machine."""

import hashlib
import json
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from midstream.errors import MidstreamError, missing_extra
from midstream.util.home import home
from midstream.util.private import make_private, storing

if TYPE_CHECKING:
    from numpy import float32
    from numpy.typing import NDArray
    from torch import Tensor

USUAL_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 64
"""Of each text. Its opening says what it is about, and the time goes with the length."""
POOLING = "1_Pooling/config.json"

_BATCH = 64
_SECONDS_BETWEEN_NOTICES = 10
_lock = threading.Lock()
"""A tokenizer serves one thread at a time."""
_loaded: dict[str, "Embedder"] = {}


class Embedder:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModel, AutoTokenizer

        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self.network = AutoModel.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False
        ).float()
        pooling = json.loads((folder / POOLING).read_bytes())
        self._takes_first = bool(pooling.get("pooling_mode_cls_token"))
        weights = [(p.name, p.stat().st_mtime_ns) for p in sorted(folder.glob("*.safetensors"))]
        self._identity = _digest(repr((str(folder), weights, MAX_TOKENS))).hex()

    def embed(self, texts: Sequence[str]) -> "NDArray[float32]":
        """A row of length 1 for each text."""
        import torch

        with _lock, torch.inference_mode():
            return self.encode(texts).numpy()

    def encode(self, texts: Sequence[str]) -> "Tensor":
        """The same rows, for training."""
        import torch

        legal = [encodable(text, MAX_TOKENS) for text in texts]
        batch = self.tokenizer(
            legal, padding=True, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        ).to(self.network.device)
        states = self.network(**batch).last_hidden_state
        kept = batch["attention_mask"].unsqueeze(-1)
        pooled = states[:, 0] if self._takes_first else (states * kept).sum(1)
        return torch.nn.functional.normalize(pooled)

    def embed_kept(
        self, texts: Sequence[str], tell: Callable[[str], None], abandoned: threading.Event
    ) -> "NDArray[float32]":
        """The same, through a store on disk, so that a text is only ever embedded once."""
        import numpy

        keys = {text: _digest(text) for text in texts}
        path = home() / "cache" / f"vectors-{self._identity}.db"
        with storing(path):
            make_private(path.parent)
            with closing(sqlite3.connect(path, timeout=60)) as store:
                store.execute("CREATE TABLE IF NOT EXISTS vectors (key PRIMARY KEY, vector)")
                self._fill(store, keys, tell, abandoned)
                rows = b"".join(_stored(store, keys[text]) for text in texts)
        return numpy.frombuffer(rows, "float32").reshape(len(texts), -1)

    def _fill(
        self,
        store: sqlite3.Connection,
        keys: dict[str, bytes],
        tell: Callable[[str], None],
        abandoned: threading.Event,
    ) -> None:
        # A batch is padded to its longest text.
        missing = sorted((text for text, key in keys.items() if not _stored(store, key)), key=len)
        told = time.monotonic()
        for start in range(0, len(missing), _BATCH):
            if abandoned.is_set():
                raise MidstreamError("The embedding was stopped.")
            if time.monotonic() - told > _SECONDS_BETWEEN_NOTICES:
                told = time.monotonic()
                tell(f"Embedding, which is done once: {start:,} of {len(missing):,} entries.")
            batch = missing[start : start + _BATCH]
            rows = zip(map(keys.get, batch), map(bytes, self.embed(batch)), strict=True)
            with store:
                store.executemany("INSERT OR REPLACE INTO vectors VALUES (?, ?)", rows)


def encodable(text: str, tokens: int) -> str:
    """Enough of the text for that many tokens, with no half character, which tokenizers refuse."""
    return text[: 32 * tokens].encode(errors="replace").decode()


def model_folder(source: str, tell: Callable[[str], None], abandoned: threading.Event) -> Path:
    """`source` is a name on Hugging Face, or a folder."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise missing_extra("Searching with a model", "local")
    from midstream.models.local.hub import fetch

    folder = Path(source).expanduser()
    return folder.resolve() if folder.is_dir() else fetch(source, tell, abandoned)


def load_embedder(source: str, tell: Callable[[str], None], abandoned: threading.Event) -> Embedder:
    """It is loaded once a process."""
    if source not in _loaded:
        tell(f"Loading {source}.")
        _loaded.setdefault(source, open_embedder(source, model_folder(source, tell, abandoned)))
    return _loaded[source]


def open_embedder(source: str, folder: Path) -> Embedder:
    from midstream.models.local.loading import quiet

    try:
        with quiet():
            return Embedder(folder)
    except (OSError, ValueError, ImportError) as error:
        raise MidstreamError(
            f"Cannot load {source} for embeddings. Name a sentence-transformers model with"
            f" safetensors weights, such as {USUAL_MODEL}."
        ) from error


def _stored(store: sqlite3.Connection, key: bytes) -> bytes:
    row = store.execute("SELECT vector FROM vectors WHERE key = ?", [key]).fetchone()
    return row[0] if row else b""


def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=16).digest()
