"""How readily a taught model calls its tools."""

from dataclasses import dataclass, fields

from midstream.models.protocol import ModelError


@dataclass(frozen=True)
class CallSettings:
    max_calls: int | None = None
    bias: float = 0
    call_rank: int = 10

    def __post_init__(self) -> None:
        for field in fields(self):
            value, is_count = getattr(self, field.name), field.name != "bias"
            fits = type(value) is int and value >= 0 if is_count else type(value) in (int, float)
            if not fits and value is not field.default:
                kind = "a whole number from 0 up" if is_count else "a number"
                raise ModelError(f"The setting {field.name} must be {kind}, not {value!r}.")
