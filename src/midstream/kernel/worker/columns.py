"""Describes a table's columns for a preview, and points out what would spoil a sum."""

from __future__ import annotations

import re
from itertools import takewhile

from .shapes import listing

MOST_COLUMNS = 24
MOST_VALUES = 8
MOST_UNNAMED = 3
MISSING = {"", "na", "n/a", "nan", "null"}
NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
# In a file that is not UTF-8, a currency's sign is read as U+FFFD.
AMOUNT = re.compile(
    r"\s*-?([$€£¥₹\ufffd] ?|[A-Z]{3} )?-?(\d(?:[\d,. ]*\d)?)( ?[%€\ufffd]| [A-Za-z]{1,3})?\s*"
)
WITH_POINT = re.compile(r"(\d+|\d{1,3}([, ]\d{3})+)(\.\d+)?")
WITH_COMMA = re.compile(r"(\d+|\d{1,3}([. ]\d{3})+)(,\d+)?")
TOTAL = re.compile(r"\W*(grand |sub)?(totals?|sum)\W*", re.IGNORECASE)


def of_columns(header: list[str], body: list[list[str]], task: str, is_whole: bool) -> str:
    """A row shows the names and the types in the fewest tokens. Named columns get more."""
    named = [
        n for n, name in enumerate(header) if is_named(name, without_longer(name, header, task))
    ]
    shown = sorted(list(dict.fromkeys([*named, *range(len(header))]))[:MOST_COLUMNS])
    last = of_last_row(body) if is_whole else ""
    body = body[:-1] if last else body
    columns = [Column(header[n], n in named, body, n) for n in shown]
    samples = listing([f"{each.label}: {each.sample()}" for each in columns], len(header))
    notes = [f"{each.label} {note}" for each in columns if (note := each.note(task))]
    # A task may say "revenue" of a column that is called "Amount".
    if not any(each.named and (each.has_numbers or each.amounts) for each in columns):
        notes += [f"{each.label} {each.amounts}" for each in columns if each.amounts][:MOST_UNNAMED]
    if blank := [each.label for each in columns if each.named and len(each.cells) < len(body)]:
        notes.append(f"Missing values in: {listing(blank[:MOST_VALUES], len(blank))}.")
    return "\n".join(filter(None, [f"Its columns, with a value:\n{{{samples}}}", *notes, last]))


class Column:
    def __init__(self, name: str, named: bool, body: list[list[str]], place: int) -> None:
        self.label, self.named = repr(name[:80]), named
        cells = (row[place] for row in body if place < len(row))
        self.cells = [cell for cell in cells if cell.lower() not in MISSING]
        self.texts = list(dict.fromkeys(x for x in self.cells if not NUMBER.fullmatch(x)))
        self.has_numbers = any(map(NUMBER.fullmatch, self.cells))
        self.amounts = of_amounts(self.texts)

    def sample(self) -> str:
        if self.texts:
            return quoted(self.texts[0])
        return brief(self.cells[0]) if self.cells else "None"

    def note(self, task: str) -> str:
        texts = self.texts
        if self.amounts:
            return self.amounts if self.named else ""
        if self.named and (spellings := of_spellings(texts)):
            return spellings
        if self.named and texts and self.has_numbers:
            return f"has numbers, and text: {listing([quoted(x) for x in texts[:3]], len(texts))}."
        if 1 < len(texts) <= MOST_VALUES and (self.named or any(is_named(x, task) for x in texts)):
            return f"is one of {', '.join(map(quoted, texts))}."
        return ""


def of_last_row(body: list[list[str]]) -> str:
    """A total has a figure, and either says what it is, or is alone in having no first cell."""
    *rest, last = body or [[]]
    filled = [cell for cell in last if cell.strip()]
    if len(rest) < 2 or not any(map(AMOUNT.fullmatch, filled)):
        return ""
    says_so = any(map(TOTAL.fullmatch, filled)) and not any(
        TOTAL.fullmatch(cell) for row in rest for cell in row
    )
    if not (says_so or (not last[0].strip() and all(row[0].strip() for row in rest))):
        return ""
    cells = listing([quoted(each) for each in filled[:3]], len(filled))
    return f"Its last row looks like a total: {cells}. If so, leave it out: .iloc[:-1]"


def of_amounts(texts: list[str]) -> str:
    """Summed as they are, they are joined end to end, and nothing fails."""
    matches = list(takewhile(bool, map(AMOUNT.fullmatch, texts)))
    if not texts or len(matches) < len(texts):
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
