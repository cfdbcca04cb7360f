"""What the transcript is made of: a chain of small entries, each drawn only while it is in view.

No entry takes long to draw, and none needs to know its position. So the cost of a frame, an
insertion or a resize does not depend on the length of the conversation.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console
from rich.text import Text

from midstream.apps.printable import printable

E = TypeVar("E", bound="Entry")

LINE_CHARS = 2_000
CONSOLE = Console(color_system=None, tab_size=4)
"""Measures and wraps. Nothing is printed to it."""
_KEPT_LINES = 200
_NARROWEST = 8
_NOTHING = Text()


class Entry:
    """A bare entry draws nothing. It marks a place, before which others are added."""

    def __init__(self) -> None:
        self.above: Entry | None = None
        self.below: Entry | None = None
        self.margin = _NOTHING
        """What stands to its left: the nesting of the place that it was added at."""
        self.version = 0
        """Goes up whenever it would draw differently."""

    def draw(self, width: int, expanded: bool) -> list[Text]:
        return []

    def add(self, entry: E) -> E:
        """Put an entry just above this one."""
        entry.above, entry.below, entry.margin = self.above, self, self.margin
        if self.above:
            self.above.below = entry
        self.above = entry
        return entry

    def nest(self, margin: Text) -> "Entry":
        """A new place just above this one, set further in."""
        place = self.add(Entry())
        place.margin = self.margin + margin
        return place

    def gap(self) -> "Entry":
        """Add a blank row, unless one is there already. Returns this place, to add more."""
        last = next((each for each in self.upwards() if type(each) is not Entry), None)
        if last and not isinstance(last, Gap):
            self.add(Gap())
        return self

    def remove(self) -> None:
        """It keeps its own links, as the window may be scrolled to it."""
        if self.above:
            self.above.below = self.below
        if self.below:
            self.below.above = self.above

    def say(self, text: str, style: str = "", mark: str = "", mark_style: str = "") -> None:
        """Add plain text of any length. A mark hangs to the left of its first row."""
        lead = Text(printable(mark), mark_style or style)
        indent = Text(" " * lead.cell_len)
        for line in printable(text).strip("\n").split("\n"):
            for start in range(0, len(line) or 1, LINE_CHARS):
                self.add(Line(line[start : start + LINE_CHARS], style, lead))
                lead = indent

    def upwards(self) -> Iterator["Entry"]:
        entry: Entry | None = self
        while entry:
            yield entry
            entry = entry.above


class Gap(Entry):
    def draw(self, width: int, expanded: bool) -> list[Text]:
        return [Text()]


class Line(Entry):
    def __init__(self, text: str, style: str, lead: Text) -> None:
        super().__init__()
        self.show(text, style, lead)

    def show(self, text: str, style: str, lead: Text) -> None:
        self._text, self._style, self._lead = text, style, lead
        self.version += 1

    def draw(self, width: int, expanded: bool) -> list[Text]:
        return hang(self._lead, Text(printable(self._text), self._style), width)


class Folded(Entry):
    """Text that may be very long. It shows its first and last rows until it is expanded."""

    def __init__(self, style: str, head: int, tail: int, text: str = "") -> None:
        super().__init__()
        self._style, self._head_rows, self._tail_rows = style, head, tail
        self._head: list[str] = []
        self._tail: deque[str] = deque(maxlen=_KEPT_LINES)
        self._open = ""
        self._count = 0
        self.write(text)

    def write(self, text: str) -> None:
        *whole, rest = (self._open + text).split("\n")
        room = _KEPT_LINES - len(self._head)
        self._head += map(_last_state, whole[:room])
        self._tail += map(_last_state, whole[room:][-_KEPT_LINES:])
        self._count += len(whole)
        self._open = _last_state(rest) + "\r" * rest.endswith("\r")
        self.version += 1

    def draw(self, width: int, expanded: bool) -> list[Text]:
        lines = [*self._head, *self._tail, *filter(None, [self._open.rstrip("\r")])]
        lost = self._count - len(self._head) - len(self._tail)
        if expanded:
            if lost:
                lines.insert(_KEPT_LINES, f"… {lost:,} lines are not kept here")
            return self._rows(lines, width)
        head, tail = self._head_rows, self._tail_rows
        hidden = len(lines) - head - tail if len(lines) > head + tail + 1 else 0
        shown = [*lines[:head], *lines[-tail:]] if hidden else lines
        is_table = sum("  " in line.strip() for line in shown) > len(shown) / 2 > 1
        rows = [_cropped(line, self._style, width) for line in shown] if is_table else []
        rows = rows or self._rows(shown, width)
        if not hidden and len(rows) <= head + tail + 1:
            return rows
        more = f"{hidden + lost:,} more lines" if hidden else "more"
        note = hang(_NOTHING, Text(f"… {more} (Ctrl+O)", "dim"), width)
        return [*rows[:head], *note, *rows[-tail:]]

    def _rows(self, lines: Sequence[str], width: int) -> list[Text]:
        texts = (Text(printable(line), self._style) for line in lines)
        return [row for text in texts for row in hang(_NOTHING, text, width)]


def hang(lead: Text, body: Text, width: int, rest: Text | None = None) -> list[Text]:
    """Wrap `body` beside `lead`. Later rows stand beside `rest`, or else beside spaces."""
    body.expand_tabs(4)
    if lead.cell_len + body.cell_len <= width:
        return [Text.assemble(lead, body)]
    if lead.cell_len > max(_NARROWEST, width // 2):  # a wide label in a narrow window
        return [lead, *hang(Text("    "), body, width)]
    rest = rest or Text(" " * lead.cell_len)
    rows = body.wrap(CONSOLE, max(_NARROWEST, width - rest.cell_len), overflow="fold")
    return [Text.assemble(rest if index else lead, row) for index, row in enumerate(rows)]


def shorten(line: str) -> str:
    half = LINE_CHARS // 2
    return line if len(line) <= LINE_CHARS + 3 else f"{line[:half]} … {line[-half:]}"


def _cropped(line: str, style: str, width: int) -> Text:
    """Wrapping would scramble columns."""
    row = Text(printable(line.rstrip()).expandtabs(4), style)
    row.truncate(width, overflow="ellipsis")
    return row


def _last_state(line: str) -> str:
    """A progress bar redraws its line after each carriage return."""
    return shorten(line.rstrip("\r").rpartition("\r")[2])
