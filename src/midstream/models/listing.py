"""Published prices and context windows, from the data that ships in genai-prices."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from midstream.messages import Usage

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider


@dataclass(frozen=True)
class Listing:
    model: "ModelInfo"
    provider: "Provider"

    @classmethod
    def find(cls, model: str, url: str, provider_id: str) -> "Listing | None":
        """The address comes first, as `openai-chat:` reaches many providers."""
        import genai_prices

        nothing = genai_prices.Usage()
        with suppress(LookupError):
            found = genai_prices.calc_price(nothing, model, provider_api_url=url)
            return cls(found.model, found.provider)
        with suppress(LookupError):
            found = genai_prices.calc_price(nothing, model, provider_id=provider_id)
            return cls(found.model, found.provider)
        return None

    def price(self, usage: Usage, cache_written: int) -> float | None:
        import genai_prices

        counts = genai_prices.Usage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=cache_written,
        )
        with suppress(ValueError):  # A server's counts may contradict each other.
            return float(self.model.calc_price(counts, self.provider).total_price)
        return None
