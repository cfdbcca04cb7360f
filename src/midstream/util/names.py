"""Names that Python and every provider accept."""

import keyword
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from itertools import count
from typing import TypeVar

T = TypeVar("T")

MAX_LENGTH = 64
PROVIDER_NAME = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_LENGTH}}}")


@lru_cache(maxsize=8192)
def identifier(name: str) -> str:
    """An ASCII identifier of at most 64 characters. One that is such already stays as it is."""
    plain = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    legal = re.sub(r"[^A-Za-z0-9_]+", "_", plain)
    if legal != name:
        legal = legal.strip("_")
    if not legal or len(legal) > MAX_LENGTH:
        return _stamped(legal, name)
    if legal[0].isdigit():
        return identifier("n" + legal)
    return legal + "_" if keyword.iskeyword(legal) else legal


def identifiers(names: Iterable[str]) -> dict[str, str]:
    """A distinct identifier for each name, whatever their order."""
    found = {name: identifier(name) for name in names}
    owners = Counter(found.values())
    return {
        name: legal if legal == name or owners[legal] == 1 else _stamped(legal, name)
        for name, legal in found.items()
    }


def avoiding(taken: Container[str], values: Mapping[str, T]) -> dict[str, T]:
    """The same values, with a number after each name that is taken."""

    def free(name: str) -> str:
        numbered = (f"{name}_{number}" for number in count(2))
        return next(each for each in numbered if each not in taken and each not in values)

    return {free(name) if name in taken else name: value for name, value in values.items()}


def _stamped(legal: str, name: str) -> str:
    stem = legal if legal[:1].isalpha() else "n" + legal
    return f"{stem[: MAX_LENGTH - 9]}_{zlib.crc32(name.encode(errors='replace')):08x}"


@lru_cache(maxsize=8192)
def fold(name: str) -> str:
    """What is left of a name without its letter case, separators and stray quotes."""
    words = re.sub(r"(?<=\d)[\s_.-]+(?=\d)", "\0", name)  # `v1_2` is not `v12`.
    return re.sub(r"""[\s_./:"'`-]+""", "", words).casefold()
