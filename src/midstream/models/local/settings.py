"""How a local model is loaded and sampled."""

from dataclasses import dataclass

from midstream.models.options import require_flag
from midstream.models.protocol import ModelError


@dataclass(frozen=True)
class Settings:
    max_tokens: int = 2048
    temperature: float = 0
    top_p: float = 1
    seed: int | None = None
    thinking: bool = False
    device: str | None = None
    dtype: str | None = None
    image_size: int | None = None
    engine: str | None = None
    threads: int | None = None
    prompt_lookup: bool = False

    def __post_init__(self) -> None:
        for name in ("max_tokens", "temperature", "top_p"):
            value = getattr(self, name)
            if not (isinstance(value, int | float) and value >= 0):
                raise ModelError(f"The setting {name} must be a number from 0 up, not {value!r}.")
        require_flag("thinking", self.thinking)
        require_flag("prompt_lookup", self.prompt_lookup)
        if self.engine not in (None, "llama.cpp", "transformers"):
            raise ModelError(f"The engine is 'llama.cpp' or 'transformers', not {self.engine!r}.")
        if self.threads is not None and not (type(self.threads) is int and self.threads > 0):
            raise ModelError(f"The setting threads must be a count from 1, not {self.threads!r}.")
        size = self.image_size
        if size is not None and not (isinstance(size, int) and size > 0):
            raise ModelError(f"The setting image_size must be a number of pixels, not {size!r}.")
