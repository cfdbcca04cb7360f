"""Whether an answer is the expected one, however it is written. It never picks among several."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from midstream.evals.numerals import NUMERAL, number, plain, value_of
from midstream.evals.tagged import has_tags, is_tagged

_BOX = re.compile(r"\\(?:boxed|fbox)(?: ?(\{)| ([^\s$]+))")
_LABEL = re.compile(r"(?:^####|\banswer(?: is:?|\W{0,2}:))(.*)\Z", re.IGNORECASE | re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\bMr\.)(?<!\bMrs\.)(?<!\bDr\.) +(?=[A-Z])|\n+")
_WORKING = re.compile(r"(?<![\w.,])[\d.,]+(?: ?[-+*/x÷] ?[\d.,]+)+ ?=")
_NOT_A_VALUE = re.compile(
    r"[\\^+*=<>≤≥±√\d]| - |\b(?:sqrt|pi|or|not|cannot|than)\b|n't\b|(?<![a-z])/|/(?![a-z]{2})"
)
_TRUTH = {"yes": "true", "no": "false"}
_LONGEST_TEXT = 20_000
_CLOSING_CHARS = 2_000
_DEEPEST = 20


@dataclass(frozen=True)
class _Several:
    items: tuple[Hashable, ...]
    brackets: str = ""
    """As written, since (1, 2] is not [1, 2). Empty for a list that came as a value."""


def matches(given: Any, expected: Any) -> bool:
    """Whether `given` says `expected`. Prose counts where it ends on one clear answer."""
    if is_tagged(expected):
        return has_tags(given, expected)
    wanted = _read(expected)
    if given is None or wanted is None:
        return False
    if _same(_read(given), wanted):
        return True
    if not isinstance(given, str):
        return False
    closing = _closing(given)
    if isinstance(wanted, Fraction) and (found := _only_number(closing)) is not None:
        return _same(found, wanted)
    stated = re.fullmatch(r"(?:(?!\bor\b).)*?(?:\b(?:is|are|was|were)\b:?|:) (.+)", closing)
    return _same(_read(stated[1] if stated else closing), wanted)


def canonical(answer: Any) -> Hashable:
    """A key for voting: answers that say the same thing get equal keys."""
    value = _read(answer)
    is_name = isinstance(answer, str) and re.fullmatch(r"[A-Z]\w+ \d+", answer)  # as Apollo 11
    if isinstance(answer, str) and isinstance(value, str | _Several) and not is_name:
        closing = _closing(answer)
        found = _only_number(closing)
        value = _read(closing) if found is None and _LABEL.search(answer) else value
        value = value if found is None else found
    return _key(value)


def boxed(text: str) -> list[str]:
    """What each `\\boxed` in the text holds."""
    contents = []
    for box in _BOX.finditer(text):
        depth = 1
        for brace in re.finditer(r"\\.|[{}]", text[box.end() :]) if box[1] else ():
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                contents.append(text[box.end() : box.end() + brace.start()].strip())
                break
        if box[2]:
            contents.append(box[2].rstrip("."))
    return contents


def _read(answer: Any, depth: int = 0) -> Hashable:
    """The whole answer as a number, a text or several of those."""
    if answer is None or depth > _DEEPEST:
        return None
    if isinstance(answer, bool):
        return str(answer).lower()
    if isinstance(answer, int):
        return Fraction(answer)
    if isinstance(answer, Mapping):
        pairs = sorted(answer.items(), key=lambda pair: str(pair[0]))
        return _several(((str(key), value) for key, value in pairs), "mapping", depth)
    if isinstance(answer, list | tuple):
        return _several(answer, "", depth)
    if isinstance(answer, set | frozenset):
        return _several(answer, "{}", depth)
    return _read_text(str(answer), depth)


def _read_text(text: str, depth: int) -> Hashable:
    if len(text) > _LONGEST_TEXT:
        return text.strip()
    if len(boxes := {plain(each) for each in boxed(text)}) == 1:
        text = boxes.pop()
    text = plain(text).removesuffix(".").strip()
    if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" and text.count(text[0]) == 2:
        text = text[1:-1]
    if text.count("=") == 1:
        text = re.sub(r"^[a-zA-Z] ?= ?", "", text)
    if (value := number(text)) is not None:
        return value
    text = text.replace("\\{", "{").replace("\\}", "}")
    if text[:1] in ("(", "[", "{") and text[-1] in ")]}" and (items := _split(text[1:-1])):
        return _several(items, text[0] + text[-1], depth)
    if items := _split(text):
        return _several(items, "bare", depth)
    text = re.sub(r" ?([^\w ]) ?", r"\1", " ".join(text.casefold().split()))
    text = re.sub(r"^\((\w)\)$|(?<=\d)\*(?=[a-z(])", lambda m: m[1] or "", text)
    return _TRUTH.get(text, text)


def _several(items: Iterable[Any], brackets: str, depth: int) -> _Several:
    return _Several(tuple(_read(item, depth + 1) for item in items), brackets)


def _split(text: str) -> list[str]:
    """The parts between commas outside brackets, or none if there are not several."""
    parts, depth, start = [], 0, 0
    for mark in re.finditer(r"[()\[\]{},]", text):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return []
        if mark[0] == "," and depth == 0:
            parts.append(text[start : mark.start()])
            start = mark.end()
    return [*parts, text[start:]] if parts else []


def _closing(text: str) -> str:
    """The last sentence, or what follows its label. Nothing, if different answers are boxed."""
    if len({plain(each) for each in boxed(text[-_LONGEST_TEXT:])}) > 1:
        return ""
    last = _SENTENCE_END.split(plain(text[-_CLOSING_CHARS:]))[-1]
    label = _LABEL.search(last)
    return (label[1] if label else last).strip().removesuffix(".")


def _only_number(sentence: str) -> Fraction | None:
    sentence = re.sub(r"\b[a-zA-Z]+ ?=", " ", _WORKING.sub(" ", sentence))
    values = {value_of(numeral) for numeral in NUMERAL.finditer(sentence)}
    if len(values) != 1 or _NOT_A_VALUE.search(NUMERAL.sub("n", sentence).lower()):
        return None
    return values.pop()


def _same(given: Hashable, wanted: Hashable) -> bool:
    if isinstance(given, Fraction) and isinstance(wanted, Fraction):
        if wanted == 0:
            return abs(given) < 1e-12
        return _key(given) == _key(wanted) or _is_rounded(given, wanted)
    if not (isinstance(given, _Several) and isinstance(wanted, _Several)):
        return given == wanted
    kinds = {given.brackets, wanted.brackets}
    alike = len(kinds) == 1 or (kinds & {"", "bare"} and kinds <= {"", "bare", "()", "[]", "{}"})
    if not alike or len(given.items) != len(wanted.items):
        return False
    if wanted.brackets in ("bare", "{}"):  # as in "enter all solutions, separated by commas"
        return _unordered(given) == _unordered(wanted)
    return all(map(_same, given.items, wanted.items))


def _is_rounded(given: Fraction, wanted: Fraction) -> bool:
    """A number whose decimals never end may be rounded, to four figures or more."""
    if (wanted * 10**9).denominator == 1 or abs(wanted) > 10**12 or _key(wanted) == round(wanted):
        return False
    return any(given == Fraction(f"{float(wanted):.{n}g}") != round(given) for n in range(4, 12))


def _key(value: Hashable) -> Hashable:
    if isinstance(value, _Several):
        items = _unordered(value) if value.brackets == "{}" else tuple(map(_key, value.items))
        return (value.brackets, items) if value.brackets in ("(]", "[)", "mapping") else items
    if not isinstance(value, Fraction):
        return value
    if value.denominator == 1 or abs(value) > 10**15:
        return round(value)
    rounded = float(f"{float(value):.12g}")  # which drops the noise of floating point
    return math.trunc(rounded) if rounded.is_integer() else rounded


def _unordered(value: _Several) -> tuple[Hashable, ...]:
    return tuple(sorted(map(_key, value.items), key=repr))
