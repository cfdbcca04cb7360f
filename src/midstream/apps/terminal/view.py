"""The window on the transcript. It holds its place by an entry, and lays out only what it shows."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest

from rich.style import Style
from rich.text import Text
from textual import events
from textual.geometry import Offset, Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from midstream.apps.terminal.entries import CONSOLE, Entry

_WHEEL_ROWS = 3
_Drawn = dict[Entry, tuple[int, list[Strip]]]


class View(Widget):
    @dataclass
    class Selected(Message):
        text: str

    def __init__(self) -> None:
        super().__init__()
        self.expanded = False
        self._room = Size()
        """The same as `size`, which is slow to ask for once a row."""
        self._end = Entry()
        self._held: tuple[Entry, int] | None = None
        """The entry and row at the top, once the reader has scrolled up."""
        self._top: tuple[Entry, int] = self._end, 0
        self._rows: list[Strip] = []
        self._drag: tuple[Offset, Offset] | None = None
        self._drawn: _Drawn = {}
        self._drawn_before: _Drawn = {}

    @property
    def following(self) -> bool:
        return self._held is None

    def follow(self, end: Entry) -> None:
        self._end, self._held = end, None
        self.paint()

    def toggle_expanded(self) -> None:
        self.expanded = not self.expanded
        self._draw_afresh()

    def move(self, rows: int) -> None:
        entry, row = self._top
        row += rows
        while row < 0 and entry.above:
            entry = entry.above
            row += len(self._strips(entry))
        while entry.below and row >= len(self._strips(entry)):
            row -= len(self._strips(entry))
            entry = entry.below
        self._held = entry, max(row, 0)
        self.paint()

    def move_to_top(self) -> None:
        *_, first = self._end.upwards()
        self._held = first, 0
        self.paint()

    def paint(self) -> None:
        """Bring the screen up to date with the entries. It stands still under a drag."""
        if not self._room.area or self._drag:
            return
        self._drawn_before, self._drawn = self._drawn, {}
        rows = self._from_held() or self._from_end()
        pairs = enumerate(zip_longest(self._rows, rows))
        if changed := [y for y, (old, new) in pairs if old is not new]:
            self.refresh(Region(0, changed[0], self._room.width, changed[-1] + 1 - changed[0]))
        self._rows = rows

    def render_lines(self, crop: Region) -> list[Strip]:
        """The rows are final. Textual's styling of each one was half the cost of a frame."""
        rows = self._rows + [Strip.blank(self._room.width, Style())] * (
            crop.bottom - len(self._rows)
        )
        for y, start, end in self._selected():
            before, inside, after = (
                rows[y].crop(*span) for span in ((0, start), (start, end), (end, None))
            )
            rows[y] = Strip.join([before, inside.apply_style(Style(reverse=True)), after])
        return [row.crop_extend(crop.x, crop.right, Style()) for row in rows[crop.y : crop.bottom]]

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self.capture_mouse()
        self._drag = event.offset, event.offset

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if self._drag:
            self._drag = self._drag[0], event.offset
            self.refresh()

    def on_mouse_up(self) -> None:
        self.release_mouse()
        rows = [self._rows[y].crop(start, end).text.rstrip() for y, start, end in self._selected()]
        self._drag = None
        self.paint()
        self.refresh()
        if any(rows):
            self.post_message(self.Selected("\n".join(rows)))

    def on_resize(self) -> None:
        self._room = self.size
        self._draw_afresh()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.move(_WHEEL_ROWS)

    def _selected(self) -> Iterator[tuple[int, int, int]]:
        """Each row that the mouse has been dragged over, with the columns."""
        if self._drag and self._drag[0] != self._drag[1]:
            (top, left), (bottom, right) = sorted((y, max(0, x)) for x, y in self._drag)
            for y in range(max(0, top), min(bottom + 1, len(self._rows))):
                yield y, left if y == top else 0, right + 1 if y == bottom else self._room.width

    def _draw_afresh(self) -> None:
        self._drawn, self._drawn_before = {}, {}
        self.paint()

    def _from_held(self) -> list[Strip]:
        """Nothing if the end is in sight, which is where following starts again."""
        if self._held:
            entry, row = self._top = self._held
            rows = self._strips(entry)[row:]
            while len(rows) <= self._room.height and entry.below:
                entry = entry.below
                rows += self._strips(entry)
            if len(rows) > self._room.height:
                return rows[: self._room.height]
        self._held = None
        return []

    def _from_end(self) -> list[Strip]:
        rows: list[Strip] = []
        for entry in self._end.upwards():
            rows[:0] = self._strips(entry)
            if len(rows) >= self._room.height:
                break
        above = max(0, len(rows) - self._room.height)
        self._top = entry, above
        return rows[above:]

    def _strips(self, entry: Entry) -> list[Strip]:
        drawn = self._drawn.get(entry) or self._drawn_before.get(entry)
        if drawn is None or drawn[0] != entry.version:
            width, margin = self._room.width, entry.margin
            if margin.cell_len > width // 2:  # deep roles in a narrow window
                margin = margin[len(margin) - width // 2 :]
            rows = entry.draw(width - margin.cell_len, self.expanded)
            drawn = entry.version, [self._strip(Text.assemble(margin, row)) for row in rows]
        self._drawn[entry] = drawn
        return drawn[1]

    def _strip(self, row: Text) -> Strip:
        strip = Strip(row.render(CONSOLE)).adjust_cell_length(self._room.width, Style())
        for line_filter in self.get_line_filters():  # such as that for NO_COLOR
            strip = strip.apply_filter(line_filter, self.styles.background)
        return strip
