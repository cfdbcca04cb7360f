"""Loaded weights and their caches. Everything here runs on the one model thread."""

import copy
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from inspect import signature
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from tokenizers.decoders import DecodeStream
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
    TopPLogitsWarper,
)

from midstream.models.local import sight
from midstream.models.local.precision import Widened, pick_device, pick_dtype, widening_pays
from midstream.models.local.template import Template, images_of
from midstream.models.protocol import Request

if TYPE_CHECKING:
    from midstream.models.local.settings import Settings

_CACHES = 4
# A cut takes effect between two pieces of the prompt.
_CPU_PIECE, _GPU_PIECE = 128, 2048
# Templates may word the opening of a reply differently once it is history.
_REWORDED_TOKENS = 8


@dataclass(eq=False)
class Cache:
    tokens: list[int] = field(default_factory=list)
    states: Any = None
    prompt_length: int = 0


class Engine:
    def __init__(self, folder: Path, device: str | None, dtype: str | None) -> None:
        self.tokenizer: Any = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        sees = (
            AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type == sight.FAMILY
        )
        self.sight = sight.Sight(folder) if sees else None
        added = self.tokenizer.added_tokens_decoder.values()
        special = [token.content for token in added if token.special]
        self._template = Template(self.tokenizer, special, sees=sees)
        self.device = pick_device(device)
        precision = pick_dtype(dtype, self.device)
        kind = AutoModelForImageTextToText if sees else AutoModelForCausalLM
        loaded: Any = kind.from_pretrained(
            folder, dtype=precision, use_safetensors=True, trust_remote_code=False
        )
        self.network = loaded.to(self.device).eval()
        config = self.network.config.get_text_config()
        self.context_tokens: int = getattr(config, "max_position_embeddings", None) or 8192
        stops = self.network.generation_config.eos_token_id
        self.stops = {*(stops if isinstance(stops, list) else [stops]), self.tokenizer.eos_token_id}
        on_cpu = self.device.type == "cpu"
        self.piece = _CPU_PIECE if on_cpu else _GPU_PIECE
        self._widens = on_cpu and widening_pays(precision)
        takes = signature(self.network.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in takes else {}
        self.caches: deque[Cache] = deque(maxlen=_CACHES)
        """One for each recent conversation or role."""

    def begin(self, request: Request, settings: "Settings") -> "Generation":
        text = self._template.render(request, thinking=settings.thinking)
        prompt = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        pictures = []
        if self.sight:
            pictures = [
                self.sight.picture(each, settings.image_size) for each in images_of(request)
            ]
            runs, placeholder = ([p.token] * p.length for p in pictures), self.sight.placeholder
            prompt = [
                n for token in prompt for n in (next(runs) if token == placeholder else [token])
            ]
        in_think = text.rstrip().endswith("<think>")
        return Generation(self, prompt, settings, in_think=in_think, pictures=pictures)

    def take_cache(self, prompt: list[int]) -> Cache:
        """A cache that holds the longest known start of `prompt`, short of its last token."""
        shared = {c: _shared_length(c.tokens, prompt[:-1]) for c in self.caches}
        if not any(shared.values()):
            return Cache()
        cache = max(shared, key=lambda each: (shared[each], -each.prompt_length))
        length = shared[cache]
        if length >= cache.prompt_length - _REWORDED_TOKENS:
            self.caches.remove(cache)
        else:  # It is another conversation's, which may come back.
            cache = copy.deepcopy(cache)
        surplus = len(cache.tokens) - length
        if not surplus:
            return cache
        with suppress(RuntimeError):  # A full sliding window cannot be wound back.
            if cache.states.is_croppable:
                cache.states.crop(-surplus)
                return Cache(cache.tokens[:length], cache.states)
        return Cache()

    @torch.inference_mode()
    def read(
        self, cache: Cache, tokens: list[int], picture: sight.Picture | None = None
    ) -> torch.Tensor:
        """Add tokens to a cache, and return the scores for the next one."""
        if picture and self.sight:
            inputs = self.sight.inputs(picture.image, picture.size)
        else:
            inputs = {"input_ids": torch.tensor([tokens])}
        known, states = cache.tokens, cache.states
        cache.tokens, cache.states = [], None  # A failure would leave it half updated.
        with Widened() if self._widens and len(tokens) >= Widened.PAYS_FROM else nullcontext():
            output = self.network(
                **{name: value.to(self.device) for name, value in inputs.items()},
                cache=states,
                use_cache=True,
                **self._last_only,
            )
        cache.tokens, cache.states = known + tokens, output.cache
        scores: torch.Tensor = output.logits[:, -1].float()
        return scores


def _shared_length(one: list[int], other: list[int]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


class Generation:
    """One reply. It moves only when stepped, so a cut stops it."""

    def __init__(
        self,
        engine: Engine,
        prompt: list[int],
        settings: "Settings",
        *,
        in_think: bool,
        pictures: Sequence[sight.Picture] = (),
    ) -> None:
        self._engine, self._unread = engine, prompt
        self._pictures = {picture.token: picture for picture in pictures}
        self._cache = Cache()
        self._text = DecodeStream(skip_special_tokens=False)
        self._picker = Picker(settings)
        self.in_think, self.prompt_length = in_think, len(prompt)
        self.reused = self.written = 0
        self.ended = False

    def reuse_cache(self) -> None:
        self._cache = self._engine.take_cache(self._unread)
        self.reused = len(self._cache.tokens)
        self._unread = self._unread[self.reused :]

    def keep_cache(self) -> None:
        if self._cache.tokens:
            self._cache.prompt_length = min(self.prompt_length, len(self._cache.tokens))
            self._engine.caches.append(self._cache)

    def step(self) -> str | None:
        """Read a piece of the prompt, or write a token. Returns any text that is now whole."""
        engine = self._engine
        if picture := self._pictures.get(self._unread[0]):
            piece = self._unread[: picture.length]
        else:
            piece = list(takewhile(lambda token: token >= 0, self._unread[: engine.piece]))
        self._unread = self._unread[len(piece) :]
        scores = engine.read(self._cache, piece, picture)
        if self._unread:
            return None
        token = self._picker.pick(scores[0])
        self._unread, self.ended = [token], token in engine.stops
        self.written += 1
        text: str | None = self._text.step(engine.tokenizer.backend_tokenizer, token)
        return None if self.ended else text


class Picker:
    """Chooses one reply's tokens from their scores."""

    def __init__(self, settings: "Settings") -> None:
        self._settings, self._random = settings, torch.Generator()
        self._random.manual_seed(self._random.seed() if settings.seed is None else settings.seed)

    def pick(self, scores: Any) -> int:
        settings = self._settings
        if not settings.temperature:
            return int(scores.argmax())
        scores = scores.cpu()[None] / settings.temperature
        if settings.top_p < 1:
            scores = TopPLogitsWarper(settings.top_p)(scores, scores)
        return int(torch.multinomial(scores.softmax(-1), 1, generator=self._random))
