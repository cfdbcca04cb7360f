"""Estimates the usage of a reply that was cut before the provider could report it."""

from dataclasses import dataclass, replace

from midstream.messages import Usage
from midstream.models.protocol import Model
from midstream.text import CHARS_PER_TOKEN

_SEALED_CHARS_PER_TOKEN = 5  # Encrypted reasoning is Base64, and so a third longer than its text.
_HIDDEN_TOKENS_PER_SECOND = 150
_USUAL_LATENCY_SECONDS = 2


@dataclass(slots=True)
class StreamSize:
    """What a stream showed of its size."""

    chars: int = 0
    sealed_chars: int = 0
    silent_seconds: float = 0
    """Before its first delta."""
    reported: Usage | None = None


class UsageEstimator:
    """Learns from each exact count how much the model hides, and how much of the input is cached.

    A hosted model may bill reasoning that it never shows, so its estimate errs high.
    """

    def __init__(self) -> None:
        self.has_exact_count = False
        self._hidden_tokens, self._cached_share = 0, 0.0

    def usage(self, model: Model, seen: StreamSize, input_tokens: int) -> Usage:
        usage, shown = seen.reported, -(-seen.chars // CHARS_PER_TOKEN)
        if usage and not usage.estimated:
            self.has_exact_count = True
            if usage.output_tokens > 2 * shown:
                self._hidden_tokens = max(self._hidden_tokens, usage.output_tokens - shown)
            self._cached_share = usage.cached_tokens / max(usage.input_tokens, 1)
        else:
            known = usage or Usage()
            if not known.input_tokens:
                known = Usage(input_tokens, 0, int(input_tokens * self._cached_share))
            written = shown + (self._hidden(seen) if getattr(model, "hosted", False) else 0)
            usage = replace(
                known, output_tokens=max(known.output_tokens, written), cost=None, estimated=True
            )
        if usage.cost is None and (price := getattr(model, "price", None)):
            return replace(usage, cost=price(usage))
        return usage

    def _hidden(self, seen: StreamSize) -> int:
        by_time = (seen.silent_seconds - _USUAL_LATENCY_SECONDS) * _HIDDEN_TOKENS_PER_SECOND
        return int(max(self._hidden_tokens, seen.sealed_chars / _SEALED_CHARS_PER_TOKEN, by_time))
