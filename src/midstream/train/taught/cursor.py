"""A place in a text, with the KV cache up to it. Everything here runs on the model thread."""

from collections.abc import Generator

import torch
from tokenizers.decoders import DecodeStream

from midstream.models.local.engine import Cache, Engine
from midstream.train.taught.scores import hidden_states
from midstream.train.taught.text import AS_TEXT


class Cursor:
    def __init__(self, engine: Engine, prompt: str, text: str) -> None:
        """`prompt` is what other texts will start with too."""
        self._engine, self._prompt = engine, prompt
        self.tokens = self._encode(prompt + text)
        self.start = len(self.tokens)
        self._cache: Cache | None = engine.take_cache(self.tokens)
        self.reused = len(self._cache.tokens)
        self._start_decoding()

    def scores(self) -> Generator[str, None, tuple[torch.Tensor, torch.Tensor]]:
        """The next word's logits and the hidden state. It pauses within a long read."""
        engine = self._engine
        cache = self._cache = self._cache or engine.take_cache(self.tokens)
        while True:
            with hidden_states(engine.network) as hidden:
                logits = engine.read(cache, self.tokens[len(cache.tokens) :][: engine.piece])
            if len(cache.tokens) == len(self.tokens):
                return logits[0].cpu().clone(), hidden[0][0, -1].float().cpu()
            yield ""

    def write(self, token: int) -> str:
        """Returns any text that is now whole."""
        self.tokens.append(token)
        return self._text.step(self._engine.tokenizer.backend_tokenizer, token) or ""

    def rewind(self, length: int) -> None:
        self.park(resumes=False)
        del self.tokens[length:]
        self._start_decoding()

    def park(self, *, resumes: bool) -> None:
        """Give the cache back. Unless this text `resumes`, any with the same prompt may cut it."""
        if self._cache and self._cache.tokens:
            kept = self._cache.tokens if resumes else self._encode(self._prompt)
            self._cache.prompt_length = len(kept)
            self._engine.caches.append(self._cache)
        self._cache = None

    def _start_decoding(self) -> None:
        self._text = DecodeStream(self.tokens[-4:], skip_special_tokens=False)

    def _encode(self, text: str) -> list[int]:
        whole = text.encode(errors="replace").decode()
        return list(self._engine.tokenizer.encode(whole, verbose=False, **AS_TEXT))
