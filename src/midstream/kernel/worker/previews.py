"""Describes a file briefly, so that the model need not spend a step on looking at it."""

from __future__ import annotations

import csv
import html
import json
import os
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import islice

from .columns import MOST_COLUMNS, is_named, of_columns
from .shapes import listing, shape

READ_BYTES = 2_000_000
SAMPLED_ROWS = 50
MOST_SHEETS = 3
SOURCE_CHARS = 1500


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
    facts = [f"separated by {separator!r}"] * (separator != ",")
    options = [f"sep={separator!r}"] * (separator != ",")
    if any("\ufffd" in line for line in lines):
        facts.append("not in UTF-8")
        options.append("its encoding (often encoding='cp1252')")
    return of_rows(list(csv.reader(lines, delimiter=separator)), task, facts, options, is_whole)


def of_rows(
    rows: list[list[str]],
    task: str,
    facts: Sequence[str] = (),
    options: Sequence[str] = (),
    is_whole: bool = True,
) -> str:
    """`facts` are said of the file, and `options` are what pandas needs to read it."""
    usual = width(rows)
    first = next((n for n, row in enumerate(rows) if is_header(row, usual)), 0)
    header, body = rows[first], [row for row in rows[first + 1 :] if any(row)]
    facts = [f"has {'' if is_whole else 'over '}{len(body)} rows", *facts]
    if first:
        facts = [*facts, f"with its header on line {first + 1}"]
        options = [*options, f"skiprows={first}"]
    how = f" Read it with {', '.join(options)}." * bool(options)
    return f"{', '.join(facts)}.{how} {of_columns(header, body, task, is_whole)}"


def fit(lines: list[str], separator: str) -> tuple[int, int]:
    """How many rows it splits alike, and into how many cells. A decimal comma misses the header."""
    rows = list(islice(csv.reader(lines, delimiter=separator), SAMPLED_ROWS))
    usual = width(rows)
    return sum(len(row) == usual > 1 for row in rows), usual


def width(rows: list[list[str]]) -> int:
    counts = Counter(len(row) for row in rows[:SAMPLED_ROWS] if row)
    return max(counts, key=lambda each: (counts[each], each))


def is_header(row: list[str], usual: int) -> bool:
    """A title fills one cell, and a spreadsheet pads it with empty ones. An index has no name."""
    is_index_and_one = len(row) == 2 and bool(row[1])
    return len(row) >= usual and (sum(map(bool, row)) >= min(2, usual) or is_index_and_one)


def of_workbook(path: str, task: str) -> str:
    from zipfile import ZipFile

    with ZipFile(path) as archive, archive.open("xl/workbook.xml") as file:
        names = re.findall(r'<(?:\w+:)?sheet [^>]*?name="([^"]*)"', file.read(READ_BYTES).decode())
        is_small = sum(each.file_size for each in archive.infolist()) <= READ_BYTES
    sheets = [repr(html.unescape(name)) for name in names[:MOST_COLUMNS]]
    lines = [f"has these sheets: {listing(sheets, len(names))}."]
    with suppress(Exception):  # The names still help where openpyxl is missing, or fails.
        lines += of_sheets(path, task) if is_small else []
    return "\n".join(lines)


def of_sheets(path: str, task: str) -> list[str]:
    """The sheets that the task names come first. It needs the user's openpyxl."""
    from openpyxl import load_workbook

    described = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            ranked = sorted(book.worksheets, key=lambda each: not is_named(each.title, task))
            for sheet in ranked[:MOST_SHEETS]:
                sheet.reset_dimensions()  # The stored size can be wrong, or a million empty rows.
                rows = [["" if x is None else str(x) for x in row] for row in sheet.values]
                if any(map(any, rows)):
                    described.append(f"{sheet.title!r} {of_rows(without_padding(rows), task)}")
    return described


def without_padding(rows: list[list[str]]) -> list[list[str]]:
    """Each row as wide as the last cell with a value in any, as a CSV file would have them."""
    size = max(n + 1 for row in rows for n, cell in enumerate(row) if cell)
    return [row[:size] + [""] * (size - len(row)) for row in rows]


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
