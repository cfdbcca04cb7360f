"""The window on the transcript. It holds its place by an entry, and lays out only what it shows."""

from itertools import zip_longest

from rich.text import Text
from textual import events
from textual.geometry import Region
from textual.selection import Selection
from textual.strip import Strip
from textual.widget import Widget

from midstream.apps.terminal.entries import CONSOLE, Entry

_WHEEL_ROWS = 3
_Drawn = dict[Entry, tuple[int, list[Strip]]]


class View(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.expanded = False
        self._end = Entry()
        self._held: tuple[Entry, int] | None = None
        """The entry and row at the top, once the reader has scrolled up."""
        self._top: tuple[Entry, int] = self._end, 0
        self._rows: list[Strip] = []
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
        """Bring the screen up to date with the entries."""
        if not self.size.area:
            return
        self._drawn_before, self._drawn = self._drawn, {}
        rows = self._from_held() or self._from_end()
        for y, (old, new) in enumerate(zip_longest(self._rows, rows)):
            if old is not new:
                self.refresh(Region(0, y, self.size.width, 1))
        self._rows = rows

    def render_line(self, y: int) -> Strip:
        strip = self._rows[y] if y < len(self._rows) else Strip([])
        if self.text_selection and (span := self.text_selection.get_span(y)):
            text = Text.assemble(*((part.text, part.style or "") for part in strip))
            text.stylize("reverse", span[0], None if span[1] == -1 else span[1])
            strip = Strip(text.render(CONSOLE))
        strip = strip.adjust_cell_length(self.size.width).apply_style(self.rich_style)
        return strip.apply_offsets(0, y)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        rows = [row.text.rstrip() for row in self._rows]
        rows += [""] * (self.size.height + 1 - len(rows))
        return selection.extract("\n".join(rows)), "\n"

    def on_resize(self) -> None:
        self._draw_afresh()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.move(-_WHEEL_ROWS)

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.move(_WHEEL_ROWS)

    def _draw_afresh(self) -> None:
        self._drawn, self._drawn_before = {}, {}
        self.paint()

    def _from_held(self) -> list[Strip]:
        """Nothing if the end is in sight, which is where following starts again."""
        if self._held:
            entry, row = self._top = self._held
            rows = self._strips(entry)[row:]
            while len(rows) <= self.size.height and entry.below:
                entry = entry.below
                rows += self._strips(entry)
            if len(rows) > self.size.height:
                return rows[: self.size.height]
        self._held = None
        return []

    def _from_end(self) -> list[Strip]:
        rows: list[Strip] = []
        for entry in self._end.upwards():
            rows[:0] = self._strips(entry)
            if len(rows) >= self.size.height:
                break
        above = max(0, len(rows) - self.size.height)
        self._top = entry, above
        return rows[above:]

    def _strips(self, entry: Entry) -> list[Strip]:
        drawn = self._drawn.get(entry) or self._drawn_before.get(entry)
        if drawn is None or drawn[0] != entry.version:
            width, margin = self.size.width, entry.margin
            if margin.cell_len > width // 2:  # deep roles in a narrow window
                margin = margin[len(margin) - width // 2 :]
            rows = entry.draw(width - margin.cell_len, self.expanded)
            drawn = entry.version, [Strip(Text.assemble(margin, r).render(CONSOLE)) for r in rows]
        self._drawn[entry] = drawn
        return drawn[1]
