"""Finds an edit's SEARCH half in a file's text, and puts its replacement there."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from midstream.errors import MidstreamError

DIVIDER = "=======\n"
_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]+")
_NEWLINE = re.compile(r"\r\n|\r|\n")
_SHOWN_MATCHES = 5
_SHOWN_LINES = 30
_SHOWN_WIDTH = 200


class EditError(MidstreamError):
    """An edit was refused, and nothing changed. The message is for the model."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class _Match(NamedTuple):
    line: int
    column: int | None = None
    """Set if the match is not of whole lines."""
    added: str = ""
    removed: str = ""
    """The indentation to add to, or remove from, the model's lines."""


def lines_of(text: str) -> list[str]:
    """Lines with their endings. Unlike `splitlines`, a form feed or U+2028 ends none."""
    return _LINE.findall(text)


def check(path: str, text: str, search: str) -> None:
    """Raises if no SEARCH half that starts with `search`, up to a divider, can apply."""
    lines = lines_of(text)
    if DIVIDER.strip() not in text:
        edited(path, text, (search, ""))
    elif search.strip() and not _find(lines, search, "")[2]:
        raise _no_match(path, lines, search)


def edited(path: str, text: str, sections: Sequence[str]) -> str:
    """The text after the edit, which is split at the last divider whose SEARCH half is there."""
    if not text.strip() and not sections[0].strip():
        return DIVIDER.join(sections[1:])
    lines = lines_of(text)
    found = None
    for divider in range(1, len(sections)):
        search = DIVIDER.join(sections[:divider])
        if search.strip():
            attempt = _find(lines, search, DIVIDER.join(sections[divider:]))
            if not attempt[2]:
                break
            found = attempt
    if found is None and sections[0].strip():
        raise _no_match(path, lines, sections[0])
    if found is None:
        raise EditError(
            "file-exists",
            f"An empty SEARCH creates a file, but {path} exists. SEARCH for the lines to change.",
        )
    search, replacement, matches = found
    if len(matches) > 1:
        places = ", ".join(str(match.line + 1) for match in matches)
        more = " and perhaps more" if len(matches) == _SHOWN_MATCHES else ""
        raise EditError(
            "ambiguous-match",
            f"The SEARCH text is in {path} more than once, at lines {places}{more}. "
            "Add neighbouring lines until it is unique.",
        )
    return _replaced(lines, matches[0], search, replacement)


def _bare(text: str) -> list[str]:
    return [line.rstrip("\r\n") for line in lines_of(text)]


def _find(lines: list[str], search: str, replacement: str) -> tuple[str, str, list[_Match]]:
    """The two halves and their matches. Failing that, the same without blank edges."""
    if matches := _matches(lines, search):
        return search, replacement, matches
    old, new = lines_of(search), lines_of(replacement)
    for edge in (0, -1):
        while not old[edge].strip():
            old.pop(edge)
            if new and not new[edge].strip():
                new.pop(edge)
    return "".join(old), "".join(new), _matches(lines, "".join(old))


def _matches(lines: list[str], search: str) -> list[_Match]:
    """The first few matches, under the strictest comparison that has any."""
    wanted = _bare(search)
    for matches in (
        map(_Match, _starts([line.rstrip("\r\n") for line in lines], wanted)),
        map(_Match, _starts(list(map(str.rstrip, lines)), list(map(str.rstrip, wanted)))),
        () if search.endswith("\n") else _within_lines(lines, "\n".join(wanted)),
        _shifted(lines, wanted),
    ):
        if found := list(islice(matches, _SHOWN_MATCHES)):
            return found
    return []


def _starts(lines: list[str], wanted: list[str]) -> Iterator[int]:
    for start, line in enumerate(lines):
        if line == wanted[0] and lines[start : start + len(wanted)] == wanted:
            yield start


def _within_lines(lines: list[str], search: str) -> Iterator[_Match]:
    text, at = _NEWLINE.sub("\n", "".join(lines)), -1
    while (at := text.find(search, at + 1)) >= 0:
        yield _Match(text.count("\n", 0, at), at - text.rfind("\n", 0, at) - 1)


def _shifted(lines: list[str], wanted: list[str]) -> Iterator[_Match]:
    """Matches where every line gained, or every line lost, the same indentation."""
    for start in _starts(list(map(str.strip, lines)), list(map(str.strip, wanted))):
        pairs = zip(lines[start : start + len(wanted)], wanted, strict=True)
        shifts = {_shift(real.rstrip(), given.rstrip()) for real, given in pairs if given.strip()}
        if len(shifts) == 1 and (shift := shifts.pop()):
            yield _Match(start, None, *shift)


def _shift(real: str, given: str) -> tuple[str, str] | None:
    if real.endswith(given):
        return real.removesuffix(given), ""
    return ("", given.removesuffix(real)) if given.endswith(real) else None


def _replaced(lines: list[str], match: _Match, search: str, replacement: str) -> str:
    old, new = _bare(search), _bare(replacement)
    start, end = match.line, match.line + len(old)
    # A file that lacks a final newline is edited as if it had one, which is then taken off.
    ending = _NEWLINE.search("".join(lines[start : start + 1] + lines[:1]))
    newline = ending[0] if ending else "\n"
    unended = not lines[-1].endswith(("\r", "\n"))
    lines = [*lines[:-1], lines[-1] + newline * unended]
    if match.column is not None:
        after = len(old[-1]) + (match.column if len(old) == 1 else 0)
        middle = _NEWLINE.sub(newline, replacement)
        written = [lines[start][: match.column], middle, lines[end - 1][after:]]
    else:
        written = [
            (match.added + line.removeprefix(match.removed) if line else "") + newline
            for line in new
        ]
        # Lines that the edit only repeats keep their own trailing spaces and endings.
        for given, to, size in difflib.SequenceMatcher(None, old, new).get_matching_blocks():
            written[to : to + size] = lines[start + given : start + given + size]
    text = "".join(lines[:start] + written + lines[end:])
    return text.removesuffix("\n").removesuffix("\r") if unended else text


def _no_match(path: str, lines: list[str], search: str) -> EditError:
    message = f"The SEARCH text is not in {path}."
    if not lines:
        return EditError("no-match", f"{message} The file is empty, so leave SEARCH empty.")
    wanted = [line.strip()[:_SHOWN_WIDTH] for line in lines_of(search)]
    start = max(0, _nearest([line.strip()[:_SHOWN_WIDTH] for line in lines], wanted) - 2)
    shown = _bare("".join(lines[start : start + min(len(wanted) + 4, _SHOWN_LINES)]))
    excerpt = "\n".join(line[:_SHOWN_WIDTH] + "…" * (len(line) > _SHOWN_WIDTH) for line in shown)
    return EditError(
        "no-match",
        f"{message} Copy the lines exactly. "
        f"The nearest are lines {start + 1} to {start + len(shown)}:\n{excerpt}",
    )


def _nearest(lines: list[str], wanted: list[str]) -> int:
    """Where `wanted` would start if most of its text were to line up, or its longest line."""
    offsets = {line: offset for offset, line in enumerate(wanted) if line}
    votes: Counter[int] = Counter()
    for number, line in enumerate(lines):
        if line in offsets:
            votes[number - offsets[line]] += len(line)
    if votes:
        return votes.most_common(1)[0][0]
    longest = max(offsets, key=len)
    close = difflib.get_close_matches(longest, lines[:20_000], n=1)
    return lines.index(close[0]) - offsets[longest] if close else 0
