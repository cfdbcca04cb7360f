"""The settings that are ours, and so never go into a request."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from midstream.messages import Usage
from midstream.models.protocol import ModelError

_RATES = ("input", "output", "cached", "cache_write")
_MOST_SMALL_BILLIONS = 14
_PARAMETERS = re.compile(r"(?<![\d.x])(\d+(?:\.\d+)?)([bm])(?![a-z\d])", re.IGNORECASE)


def size_by_name(model: str, otherwise: str) -> str:
    """`small` or `large`, by the count of parameters that the name gives, as in `qwen3:8b`."""
    counts = [float(n) / (1000 if unit in "mM" else 1) for n, unit in _PARAMETERS.findall(model)]
    return ("small" if max(counts) <= _MOST_SMALL_BILLIONS else "large") if counts else otherwise


def require_flag(name: str, value: object) -> None:
    """On the command line, `no` and `off` are text, which would count as true."""
    if value not in (True, False):
        raise ModelError(f"The setting {name} must be true or false, not {value!r}.")


@dataclass(frozen=True)
class Options:
    starts_in_think: bool = False
    context_tokens: int | None = None
    prices: Mapping[str, float] | None = None
    """US dollars for a million tokens."""
    stall_timeout: float | None = None
    timeout: float | None = None
    """The SDKs' name for `stall_timeout`."""
    max_retries: int | None = None
    api_key: str | None = field(default=None, repr=False)
    extra_headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    extra_query: Mapping[str, str] = field(default_factory=dict, repr=False)
    size: str | None = None
    """Which prompt it gets: `small` or `large`."""

    @classmethod
    def take_from(cls, settings: dict[str, Any]) -> "Options":
        limit = settings.get("max_tokens")
        if limit is not None and not (type(limit) is int and limit > 0):
            raise ModelError(f"The setting max_tokens must be a count from 1, not {limit!r}.")
        if not isinstance(body := settings.pop("extra_body", {}), Mapping):
            raise ModelError("The setting extra_body must be a mapping of fields.")
        settings.update(body)
        names = [each.name for each in fields(cls) if each.name in settings]
        return cls(**{name: settings.pop(name) for name in names})

    def __post_init__(self) -> None:
        require_flag("starts_in_think", self.starts_in_think)
        for name in ("context_tokens", "stall_timeout", "timeout"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value > 0):
                raise ModelError(f"The setting {name} must be a number above 0, not {value!r}.")
        if not (
            self.max_retries is None or (type(self.max_retries) is int and self.max_retries >= 0)
        ):
            raise ModelError(f"The setting max_retries must be a count, not {self.max_retries!r}.")
        if not isinstance(self.api_key, str | None):
            raise ModelError("The setting api_key must be text.")
        if self.size not in (None, "small", "large"):
            raise ModelError(f"The setting size is 'small' or 'large', not {self.size!r}.")
        for name in ("extra_headers", "extra_query"):
            pairs = getattr(self, name)
            texts = [*pairs, *pairs.values()] if isinstance(pairs, Mapping) else [None]
            if not all(isinstance(text, str) and text.isprintable() for text in texts):
                raise ModelError(f"The setting {name} must map names to text on one line.")
        if self.prices is not None and not (
            isinstance(self.prices, Mapping)
            and {"input", "output"} <= self.prices.keys() <= set(_RATES)
            and all(isinstance(rate, int | float) and rate >= 0 for rate in self.prices.values())
        ):
            raise ModelError(
                'Give prices in dollars for a million tokens, as {"input": 3, "output": 15}. '
                'The keys "cached" and "cache_write" are optional.'
            )

    def price(self, usage: Usage, cache_written: int = 0) -> float | None:
        if self.prices is None:
            return None
        fresh = usage.input_tokens - usage.cached_tokens - cache_written
        counts = (fresh, usage.output_tokens, usage.cached_tokens, cache_written)
        rates = (self.prices.get(name, self.prices["input"]) for name in _RATES)
        return sum(count * rate for count, rate in zip(counts, rates, strict=True)) / 1e6
