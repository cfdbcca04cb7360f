"""Sends an answer back, once for each reason: made-up figures, or part of a form left out."""

import re

from midstream.runtime.aids.state import Aids
from midstream.tools.invoke import Refusal

_FIGURE = re.compile(
    r"(?<![\w.])\d{1,30}(?:,\d{3}(?!\d)){0,9}(?:\.\d{1,30})?(?:e[-+]?\d\d?)?(?!\w)"
)
_FENCED = re.compile(r"```\w+ norun.*?```", re.DOTALL)
_LABEL = re.compile(r"(?<!\w)[^\w\s\"'`(,.-][^\W\d]\w{0,60}[:=\[]")
"""A word between two marks, as in `<total: 3>` or `#total=3`."""
AS_TEXT = "Give all of it, as text."
_MOST_FIGURES, _MOST_LISTED, _MOST_CHARS = 50, 8, 200_000


class PartialForm(Refusal):
    """Only the call of `final_answer` needs writing again."""


def doubt_answer(aids: Aids, answer: str, *, printed: str | None = None) -> None:
    """Raises `Refusal`. `printed` is the block's output so far, if code gave the answer."""
    answer = answer[:_MOST_CHARS]
    reasons = ("figures", _unseen_figures, Refusal), ("form", _missing_labels, PartialForm)
    for name, find, kind in reasons:
        if name in aids.on - aids.doubted and (reason := find(aids, answer, printed)):
            aids.doubted.add(name)
            raise kind("invalid-value", reason)


def has_form(task: str) -> bool:
    return bool(_LABEL.search(task[:_MOST_CHARS]))


def _missing_labels(aids: Aids, answer: str, _: str | None) -> str:
    """A small model may fill in the first line of a form, and stop."""
    labels = list(dict.fromkeys(_LABEL.findall(aids.task[:_MOST_CHARS] * aids.small)))
    begun = {(each[0], each[-1]) for each in labels if each[:-1] in answer}
    missing = [each for each in labels if (each[0], each[-1]) in begun and each not in answer]
    listed = " and ".join(missing[:_MOST_LISTED])
    return listed and f"The answer lacks {listed} from the task's form. {AS_TEXT}"


def _unseen_figures(aids: Aids, answer: str, printed: str | None) -> str:
    if not aids.files:
        return ""
    if printed is not None and aids.small and re.search(r"\bnan\b", answer):
        return "The answer holds nan. Find the cause, such as missing values, and compute it again."
    stated = list(dict.fromkeys(_FIGURE.findall(_FENCED.sub("", answer))))
    if printed is not None:  # What the code did not spell out, it computed.
        typed = set(_FIGURE.findall("\n".join(aids.written)))
        stated = [each for each in stated if each in typed]
    if len(aids.written) > (printed is not None):  # A digit may be a count of what was printed.
        stated = [each for each in stated if len(each) > 1]
    if not stated:
        return ""
    known = {_value(x) for x in _FIGURE.findall(f"{aids.told()}\n{printed}"[-_MOST_CHARS:])}
    unknown = [each for each in stated[:_MOST_FIGURES] if not _is_among(each, known)]
    # A capable model may work out a sum or a share in its head, beside figures that it saw.
    if unknown and (aids.small or unknown == stated[:_MOST_FIGURES]):
        return (
            f"No output has shown {', '.join(unknown[:_MOST_LISTED])}. Compute each figure from "
            f"{aids.files[0]}, and take it from a variable or from what was printed."
        )
    return ""


def _value(figure: str) -> float:
    return float(figure.replace(",", ""))


def _is_among(figure: str, known: set[float]) -> bool:
    """It may be rounded, or be a share written as a percentage."""
    value, within = _value(figure), 0.5001 * 10.0 ** -len(figure.partition(".")[2])
    return any(abs(each * scale - value) <= within for each in known for scale in (1, 100))
