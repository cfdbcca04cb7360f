"""Sends an answer back once if its figures about a data file come from no output."""

import re

from midstream.runtime.aids.state import Aids
from midstream.tools.invoke import Refusal

_FIGURE = re.compile(
    r"(?<![\w.])\d{1,30}(?:,\d{3}(?!\d)){0,9}(?:\.\d{1,30})?(?:e[-+]?\d\d?)?(?!\w)"
)
_FENCED = re.compile(r"```\w+ norun.*?```", re.DOTALL)
_MOST_FIGURES, _MOST_CHARS = 50, 200_000


def check_figures(aids: Aids, answer: str, *, printed: str | None = None) -> None:
    """Raises `Refusal`. `printed` is the block's output so far, if code gave the answer."""
    if "figures" not in aids.on or not aids.files or aids.doubted:
        return
    stated = list(dict.fromkeys(_FIGURE.findall(_FENCED.sub("", answer[:_MOST_CHARS]))))
    if printed is not None:  # What the code did not spell out, it computed.
        typed = set(_FIGURE.findall("\n".join(aids.written)))
        stated = [each for each in stated if each in typed]
    if len(aids.written) > (printed is not None):  # A digit may be a count of what was printed.
        stated = [each for each in stated if len(each) > 1]
    if not stated:
        return
    known = {_value(x) for x in _FIGURE.findall(f"{aids.told()}\n{printed}"[-_MOST_CHARS:])}
    unknown = [each for each in stated[:_MOST_FIGURES] if not _is_among(each, known)]
    # A capable model may work out a sum or a share in its head, beside figures that it saw.
    if unknown and (aids.small or unknown == stated[:_MOST_FIGURES]):
        aids.doubted = True
        raise Refusal(
            "invalid-value",
            f"No output has shown {', '.join(unknown[:5])}. Compute each figure from "
            f"{aids.files[0]}, and take it from a variable or from what was printed.",
        )


def _value(figure: str) -> float:
    return float(figure.replace(",", ""))


def _is_among(figure: str, known: set[float]) -> bool:
    """It may be rounded, or be a share written as a percentage."""
    value, within = _value(figure), 0.5001 * 10.0 ** -len(figure.partition(".")[2])
    return any(abs(each * scale - value) <= within for each in known for scale in (1, 100))
