"""Scores how well a text answers a query, with a cross-encoder that runs on this machine."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.search.embeddings import encodable, model_folder

USUAL_RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MAX_TOKENS = 192
_loaded: dict[str, "Reranker"] = {}


class Reranker:
    def __init__(self, folder: Path) -> None:
        from transformers import AutoModelForSequenceClassification, AutoTokenizer

        self._lock = threading.Lock()
        self._tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        self._network, found = AutoModelForSequenceClassification.from_pretrained(
            folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
        if found["missing_keys"] or self._network.config.num_labels != 1:
            raise ValueError("It gives no score.")
        self._network.float()

    def score(self, query: str, texts: Sequence[str]) -> list[float]:
        """Logits: above 0, a text is more likely relevant than not."""
        import torch

        queries = [encodable(query, _MAX_TOKENS)] * len(texts)
        with self._lock, torch.inference_mode():
            batch = self._tokenizer(
                queries,
                [encodable(text, _MAX_TOKENS) for text in texts],
                padding=True,
                truncation=True,
                max_length=_MAX_TOKENS,
                return_tensors="pt",
            )
            return list(self._network(**batch).logits[:, 0].tolist())


def load_reranker(source: str, tell: Callable[[str], None], abandoned: threading.Event) -> Reranker:
    """It is loaded once a process."""
    if source not in _loaded:
        tell(f"Loading {source}.")
        folder = model_folder(source, tell, abandoned)
        from midstream.models.local.loading import quiet

        try:
            with quiet():
                _loaded.setdefault(source, Reranker(folder))
        except (OSError, ValueError, ImportError) as error:
            raise MidstreamError(
                f"Cannot load {source} as a reranker. Name a cross-encoder with safetensors"
                f" weights, such as {USUAL_RERANKER}."
            ) from error
    return _loaded[source]
