"""Reads tasks from a spreadsheet that was saved as CSV or TSV."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.evals.questions import QUESTION_KEYS
from midstream.records import read_text

SUFFIXES = (".csv", ".tsv")
_NAMES_A_TASK = {*QUESTION_KEYS, "env"}
_MOST_TITLE_ROWS = 20


def holds_tasks(path: Path) -> bool:
    with suppress(MidstreamError):  # It may be data, in any encoding.
        return _header(read_text(path)) is not None
    return False


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row that holds something, by its column names, with the place to name in a message."""
    text = read_text(path)
    if not (header := _header(text)):
        raise MidstreamError(f"{path} has no column of tasks. Name one task, question or prompt.")
    separator, skipped, names = header
    rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for row in islice(rows, skipped, None):
            place, cells = f"{path}, line {rows.line_num}", [each.strip() for each in row]
            if any(cells[len(names) :]):
                raise MidstreamError(
                    f"{place} has more cells than columns. Quote its {separator!r}."
                )
            if said := {name: cell for name, cell in zip(names, cells, strict=False) if cell}:
                yield place, said
    except csv.Error as error:
        raise MidstreamError(f"{path}, line {rows.line_num} is not CSV: {error}.") from None


def _header(text: str) -> tuple[str, int, list[str]] | None:
    """The separator, the count of rows up to the first task, and the column names."""
    found = []
    for separator in ",;\t|":
        with suppress(csv.Error):
            rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            for number, row in enumerate(islice(rows, _MOST_TITLE_ROWS), 1):
                if _NAMES_A_TASK.intersection(names := [each.strip().lower() for each in row]):
                    found.append((separator, number, names))
                    break
    return max(found, key=lambda each: len(each[2]), default=None)
