"""The providers' names for why a reply ended. Only those listed as normal prove it whole."""

from typing import Literal

_NORMAL = {
    *("stop", "tool_calls", "function_call"),  # Chat Completions
    *("end_turn", "stop_sequence", "tool_use"),  # Anthropic
    *("eos", "eos_token", "complete", "tool_call"),  # Together, TGI and Cohere
}
_LENGTH = {"length", "model_length", "max_tokens", "max_output_tokens"}
_FILTER = {"content_filter", "refusal", "safety", "recitation", "schema_enforcement_failed"}


def why_cut_short(reason: object) -> Literal["length", "filter", "other"] | None:
    """`None` for a normal end, or when the provider gave no reason."""
    name = str(reason or "stop").partition(":")[0].strip().lower()  # Gemini appends a cause.
    if name in _NORMAL:
        return None
    return "length" if name in _LENGTH else "filter" if name in _FILTER else "other"
