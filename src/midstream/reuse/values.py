"""The values that stand out in a task's words: numbers, addresses and codes such as `R12`."""

import re

_VALUE = re.compile(r"(?<![\w@.+/-])(?=[\w.+/-]*[\d@])[\w@.+/-]*\w")
_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MOST_CHARS = 10_000


def values_in(text: str) -> list[str]:
    return list(dict.fromkeys(_VALUE.findall(text[:_MOST_CHARS])))


def kind_of(value: str) -> str:
    return "address" if "@" in value else "number" if _NUMBER.fullmatch(value) else "code"


def pattern_of(value: object) -> list[str]:
    """The kind of each value in it, and then "words" if there is more to it than one."""
    found = values_in(text := str(value))
    return [*map(kind_of, found), *["words"] * (found != [text])]
