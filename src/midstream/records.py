"""Reads the text and JSON files that a person names. Each fault names its file and line."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError

JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")

# Not strict, so a tab or a line break that was typed into a string is kept.
_DECODER = json.JSONDecoder(strict=False)
# Files that were joined may each have begun with a byte-order mark.
_FILLED = re.compile(r"[^\s\ufeff]")


def read_text(path: Path, max_mib: int = 1024) -> str:
    try:
        if path.stat().st_size > max_mib * 2**20:
            raise MidstreamError(f"{path} is over the limit of {max_mib:,} MiB. Use a part of it.")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise MidstreamError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise MidstreamError(f"{path} cannot be read: {why}.") from None


def read_values(path: Path) -> Iterator[tuple[int, Any]]:
    """Each value of a JSON or JSON Lines file, however it is spread, with its first line."""
    text, line, counted, end = read_text(path), 1, 0, 0
    while filled := _FILLED.search(text, end):
        start = filled.start()
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = _DECODER.raw_decode(text, start)
        except RecursionError:
            raise MidstreamError(f"{path}, line {line} is nested too deeply.") from None
        except ValueError as error:
            raise MidstreamError(f"{path}, line {line} is not JSON: {_why(error, text)}.") from None
        yield line, value


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object in the file or in its lists, with the place to name in a message.

    Keys are in lower case. Null and NaN, which is how a table's empty cells are exported, are left
    out with their keys, and so is a row that holds nothing.
    """
    for line, value in read_values(path):
        for item, record in _items(value):
            place = f"{path}, {item}line {line}"
            if not isinstance(record, dict):
                raise MidstreamError(f"{place} is not a JSON object. Put one object a line.")
            said = {k.strip().lower(): v for k, v in record.items() if not _is_missing(v)}
            if any(each != "" for each in said.values()):
                yield place, said


def _why(error: ValueError, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return str(error)
    found = text[error.pos : error.pos + 20].partition("\n")[0]
    where = f"{found!r} (line {error.lineno}, column {error.colno})" if found else "the end"
    return f"{error.msg.removesuffix(' at')} at {where}"


def _items(value: Any) -> Iterator[tuple[str, Any]]:
    match [*value.values()] if isinstance(value, dict) else None:
        case [[dict(), *_] as wrapped]:  # as in {"tasks": [...]}
            value = wrapped
        case [*_] if isinstance(listed := value.get("tasks"), list) and "task" not in value:
            value = listed  # The other keys describe the file.
    if isinstance(value, list):
        yield from ((f"item {n} of the list on ", item) for n, item in enumerate(value, 1))
    else:
        yield "", value


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
