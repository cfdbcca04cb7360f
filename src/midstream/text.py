"""Small helpers for the text that models and people read."""

import re

CHARS_PER_TOKEN = 4
"""The ratio that token counts are estimated by."""
MESSAGE_CHARS = 4_000
"""The longest error message that is passed on."""
_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")


def clip(text: str, limit: int, rest: str = "") -> str:
    """Keep the head and the tail. `rest` says how to get what is left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"[{len(text) - 2 * half:,} characters left out{rest and '; '}{rest}]"
    return f"{text[:half]}\n{gap}\n{text[len(text) - half :]}"


def join(*texts: str) -> str:
    """The texts that are not empty, one to a line."""
    return "\n".join(text for text in texts if text)


def describe(error: BaseException) -> str:
    return clip(f"{type(error).__name__}: {error}", MESSAGE_CHARS)


def as_on_screen(output: str) -> str:
    """A program's output without colour codes, and with only the last state of a progress bar."""
    lines = _ESCAPES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
