"""Describes a file briefly, so that the model need not spend a step on looking at it."""

from __future__ import annotations

import csv
import html
import json
import os
import re
from collections import Counter
from contextlib import suppress
from itertools import islice

from .shapes import listing, shape

READ_BYTES = 2_000_000
MOST_COLUMNS = 24
MOST_VALUES = 8
SOURCE_CHARS = 1500
MISSING = {"", "na", "n/a", "nan", "null"}
NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
AMOUNT = re.compile(r"\s*-?([$€£¥₹] ?|[A-Z]{3} )?-?(\d(?:[\d,. ]*\d)?)( ?[%€]| [A-Za-z]{1,3})?\s*")
WITH_POINT = re.compile(r"(\d+|\d{1,3}([, ]\d{3})+)(\.\d+)?")
WITH_COMMA = re.compile(r"(\d+|\d{1,3}([. ]\d{3})+)(,\d+)?")


def previews(paths: list[str], task: str) -> dict[str, str]:
    found = {}
    for path in filter(os.path.isfile, paths):
        with suppress(Exception):  # The code will get a better error when it reads the file.
            found[path] = READERS.get(path.rpartition(".")[2].lower(), of_source)(path, task)
    return found


def of_table(path: str, task: str) -> str:
    with open(path, encoding="utf-8-sig", errors="replace", newline="") as file:
        lines, is_whole = file.readlines(READ_BYTES), not file.read(1)
    if "\0" in lines[0]:
        return "is not UTF-8. It may be UTF-16."
    separator = max(",;\t|", key=lambda each: fit(lines, each))
    rows, usual = list(csv.reader(lines, delimiter=separator)), width(lines, separator)
    first = next(n for n, row in enumerate(rows) if is_header(row, usual))
    header, body = rows[first], [row for row in rows[first + 1 :] if any(row)]
    facts = [f"has {'' if is_whole else 'over '}{len(body)} rows"]
    facts += [f"separated by {separator!r}"] * (separator != ",")
    facts += [f"with its header on line {first + 1}"] * (first > 0)
    facts += ["and is not UTF-8"] * any("\ufffd" in line for line in lines)
    options = [f"sep={separator!r}"] * (separator != ",") + [f"skiprows={first}"] * (first > 0)
    how = f" Read it with {', '.join(options)}." * bool(options)
    return f"{', '.join(facts)}.{how} {of_columns(header, body, task)}"


def fit(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows it splits alike, and into how many cells. A decimal comma misses the header."""
    usual = width(lines, separator)
    rows = islice(csv.reader(lines, delimiter=separator), 50)
    return sum(len(row) == usual > 1 for row in rows), usual


def width(lines: list[str], separator: str) -> int:
    counts = Counter(len(row) for row in islice(csv.reader(lines, delimiter=separator), 50) if row)
    return max(counts, key=lambda each: (counts[each], each))


def is_header(row: list[str], usual: int) -> bool:
    """A title fills one cell, and a spreadsheet pads it with empty ones. An index has no name."""
    is_index_and_one = len(row) == 2 and bool(row[1])
    return len(row) >= usual and (sum(map(bool, row)) >= min(2, usual) or is_index_and_one)


def of_columns(header: list[str], body: list[list[str]], task: str) -> str:
    """A row shows the names and the types in the fewest tokens. Named columns get more."""
    named = [
        n for n, name in enumerate(header) if is_named(name, without_longer(name, header, task))
    ]
    shown = sorted(list(dict.fromkeys([*named, *range(len(header))]))[:MOST_COLUMNS])
    samples, blank, notes = [], [], []
    for n in shown:
        cells = [row[n] for row in body if n < len(row) and row[n].lower() not in MISSING]
        texts = list(dict.fromkeys(cell for cell in cells if not NUMBER.fullmatch(cell)))
        sample = quoted(texts[0]) if texts else brief(cells[0]) if cells else "None"
        samples.append(f"{header[n][:80]!r}: {sample}")
        blank += [repr(header[n][:80])] * (len(cells) < len(body) and n in named)
        if n in named and (note := of_amounts(texts) or of_spellings(texts)):
            notes.append(f"{header[n]!r} {note}")
        elif texts and any(map(NUMBER.fullmatch, cells)) and n in named:
            odd = listing([quoted(each) for each in texts[:3]], len(texts))
            notes.append(f"{header[n]!r} has numbers, and text: {odd}.")
        elif 1 < len(texts) <= MOST_VALUES and (
            n in named or any(is_named(x, task) for x in texts)
        ):
            notes.append(f"{header[n]!r} is one of {', '.join(map(quoted, texts))}.")
    notes += [f"Missing values in: {listing(blank[:MOST_VALUES], len(blank))}."] * bool(blank)
    return "\n".join([f"Its columns, with a value:\n{{{listing(samples, len(header))}}}", *notes])


def of_amounts(texts: list[str]) -> str:
    """Summed as they are, they are joined end to end, and nothing fails."""
    matches = [AMOUNT.fullmatch(each) for each in texts]
    if not texts or not all(matches):
        return ""
    units = sorted({(x[1] or x[3] or "").strip().lower() for x in matches if x} - {""})
    numbers = [x[2] for x in matches if x]
    has_point = all(map(WITH_POINT.fullmatch, numbers))
    has_comma = all(map(WITH_COMMA.fullmatch, numbers))
    said = "is numbers written as text"
    if len(units) > 1:
        return f"{said}, in several units: {listing(units[:MOST_VALUES], len(units))}."
    if has_point and not (has_comma and any("." in each for each in numbers)):
        return f"{said}. Convert it first: .str.replace(r'[^\\d.-]', '', regex=True).astype(float)"
    if has_comma and not has_point:
        how = ".str.replace(r'[^\\d,-]', '', regex=True).str.replace(',', '.').astype(float)"
        return f"{said}. Convert it first: {how}"
    return f"{said}. Check which mark is the decimal point." if units else ""


def of_spellings(texts: list[str]) -> str:
    """Grouped as they are, they give several rows for one value."""
    spellings: dict[str, list[str]] = {}
    for text in texts:
        spellings.setdefault(text.strip().casefold(), []).append(text)
    repeated = [each for each in spellings.values() if len(each) > 1]
    if not repeated:
        return ""
    listed = ", ".join(map(quoted, max(repeated, key=len)[:3]))
    return f"spells a value in several ways: {listed}. Unify it first: .str.strip().str.lower()"


def is_named(name: str, task: str) -> bool:
    words = r"[\W_]*".join(re.findall(r"[^\W_]+", name[:80]))
    flags = (
        re.IGNORECASE if not name.isupper() or len(name) > 3 else 0
    )  # A column `IS` is not "is".
    return bool(words and re.search(rf"(?<![^\W_]){words}s?(?![^\W_])", task, flags))


def without_longer(name: str, header: list[str], task: str) -> str:
    """A task that names `price_max` has not named `price`."""
    for other in header[:200]:
        task = task.replace(other, "") if name in other and name != other else task
    return task


def brief(number: str) -> str:
    return (
        repr(float(f"{float(number):.6g}")) if len(number) > 8 and "." in number else number.strip()
    )


def quoted(text: str) -> str:
    return repr(text if len(text) <= 28 else text[:25] + "...")


def of_workbook(path: str, task: str) -> str:
    from zipfile import ZipFile

    with ZipFile(path) as archive, archive.open("xl/workbook.xml") as file:
        names = re.findall(r'<(?:\w+:)?sheet [^>]*?name="([^"]*)"', file.read(READ_BYTES).decode())
    sheets = [repr(html.unescape(name)) for name in names[:MOST_COLUMNS]]
    return f"has these sheets: {listing(sheets, len(names))}."


def of_json(path: str, task: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        return f"holds: {shape(json.loads(file.read(READ_BYTES)))}"


def of_json_lines(path: str, task: str) -> str:
    with open(path, encoding="utf-8-sig") as file:
        first = json.loads(file.readline(READ_BYTES))
    return f"has a JSON value on each line. The first: {shape(first)}"


def of_source(path: str, task: str) -> str:
    """Only a short one is shown, and not if the task quotes it already."""
    with open(path, encoding="utf-8-sig") as file:
        text = file.read(SOURCE_CHARS + 1)
    if len(text) > SOURCE_CHARS or text.strip() in task:
        return ""
    return f"holds:\n{text.rstrip()}"


READERS = {
    "csv": of_table,
    "tsv": of_table,
    "xlsx": of_workbook,
    "xlsm": of_workbook,
    "json": of_json,
    "jsonl": of_json_lines,
}
