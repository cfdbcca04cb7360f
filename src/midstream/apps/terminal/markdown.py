"""Markdown as it streams. Each line is an entry, so a new token redraws one line and no more."""

import re

from markdown_it import MarkdownIt
from rich import box
from rich.table import Table
from rich.text import Text

from midstream.apps.printable import printable
from midstream.apps.terminal.code import CodeLine
from midstream.apps.terminal.entries import CONSOLE, LINE_CHARS, Entry, hang

_INLINE = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "underline"}
_FENCE = re.compile(r"\s*(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#-]*)")
_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_RULE = re.compile(r" {0,3}([-*_])( *\1){2,} *")
_QUOTE = re.compile(r" {0,3}> ?(.*)")
_ITEM = re.compile(r"(\s*)(?:([-*+])\s+|(\d{1,9}[.)]\s+))?(.*)")
_DIVIDER = re.compile(r"[\s|:]*-[\s|:-]*")
_TABLE_ROWS = 20


def inline(source: str, style: str = "") -> Text:
    text, styles, address = Text(style=style), [""], ""
    for token in _INLINE.parseInline(source)[0].children or ():
        kind, _, edge = token.type.rpartition("_")
        if edge == "open":
            styles.append(f"{styles[-1]} {_STYLES[kind]}".strip())
            address = str(token.attrs.get("href", address))
        elif edge == "close":
            styles.pop()
            if kind == "link" and not text.plain.endswith(address):
                text.append(f" ({printable(address)})", "dim")
        else:
            colour = " cyan" if token.type == "code_inline" else ""
            # After parsing, since an entity can stand for a control character.
            text.append(printable(token.content).replace("\n", " "), styles[-1] + colour or None)
            if token.type == "image":
                text.append(f" ({printable(str(token.attrs['src']))})", "dim")
    return text


class ProseLine(Entry):
    def __init__(self) -> None:
        super().__init__()
        self.text = ""

    def write(self, text: str) -> None:
        self.text += text
        self.version += 1

    def draw(self, width: int, expanded: bool) -> list[Text]:
        if heading := _HEADING.fullmatch(self.text):
            style = "bold underline" if len(heading[1]) < 3 else "bold"
            return hang(Text(), inline(heading[2], style), width)
        if _RULE.fullmatch(self.text):
            return [Text("─" * width, "dim")]
        if quote := _QUOTE.fullmatch(self.text):
            bar = Text("▎ ", "dim")
            return hang(bar, inline(quote[1], "italic"), width, bar)
        item = _ITEM.fullmatch(self.text)
        assert item
        indent, bullet, number, body = item.groups("")
        lead = printable(indent).expandtabs(4)[: width // 3] + ("• " if bullet else number[:12])
        return hang(Text(printable(lead)), inline(body), width)


class TableRows(Entry):
    """A long table is a series of these, each with the heading."""

    def __init__(self, heading: list[Text]) -> None:
        super().__init__()
        self.heading = heading
        self.rows: list[list[Text]] = []

    def draw(self, width: int, expanded: bool) -> list[Text]:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style="dim")
        for index in range(max(map(len, [self.heading, *self.rows]))):
            table.add_column(Text().join(self.heading[index : index + 1]), overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        rows = CONSOLE.render_lines(table, CONSOLE.options.update_width(width), pad=False)
        return [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]


class MarkdownWriter:
    """Turns a stream of Markdown into entries at a place."""

    def __init__(self, place: Entry) -> None:
        self._place = place
        self._held = ""
        """The start of a line, until it is clear what kind of line it is."""
        self._line: ProseLine | CodeLine | None = None
        self._last: ProseLine | None = None
        self._code: CodeLine | None = None
        self._table: TableRows | None = None
        self._fence = self._language = ""
        self._wants_gap = True

    def write(self, text: str) -> None:
        for piece in re.findall(rf"\n|[^\n\r]{{1,{LINE_CHARS}}}", text):
            if piece == "\n":
                self._end_line()
            elif self._line is None:
                self._held += piece
                if self._held.lstrip()[:1] not in "`~|" or self._is_plain(self._held):
                    self._begin_line()
            elif isinstance(self._line, ProseLine) and self._is_full(self._line, piece):
                self._held = piece.lstrip()
                self._begin_line()
            else:
                self._line.write(piece)

    def close(self) -> None:
        if self._held.strip():
            self._end_line()

    def retract(self, line: str) -> None:
        """Take back the last line if it is this one, such as the path that announced an edit."""
        if self._last and self._last.text.strip(" `*") == line:
            self._last.remove()
            self._last = None

    def _is_plain(self, start: str) -> bool:
        """Whether it can no longer turn out to be a fence or a row of a table."""
        if len(start) > LINE_CHARS:
            return True
        start = start.lstrip()
        if start.startswith("|"):
            return bool(self._fence)
        return not any(fence.startswith(start[:3]) for fence in ("```", "~~~"))

    def _is_full(self, line: ProseLine, piece: str) -> bool:
        return len(line.text) > LINE_CHARS * (1 if piece[0] == " " else 2)

    def _begin_line(self) -> None:
        self._open_up()
        self._table = None
        if self._fence:
            self._line = self._code = CodeLine(self._language, self._code, runs=False)
        else:
            self._line = self._last = ProseLine()
        self._place.add(self._line).write(self._held)
        self._held = ""

    def _end_line(self) -> None:
        held, fence = self._held.strip(), _FENCE.match(self._held)
        if self._line:
            pass
        elif self._fence and held.startswith(self._fence) and not held.strip("`~"):
            self._fence = ""
        elif self._fence:
            self._begin_line()
        elif fence:
            self._fence, self._language, self._code = fence[1], fence[2].lower(), None
        elif held.startswith("|"):
            self._add_row(held)
        elif held:
            self._begin_line()
        else:
            self._wants_gap, self._table = True, None
        self._line, self._held = None, ""

    def _add_row(self, row: str) -> None:
        if self._table and not self._table.rows and _DIVIDER.fullmatch(row):
            return
        texts = re.split(r"(?<!\\)\|", row[1:].removesuffix("|"))
        cells = [inline(text.strip().replace("\\|", "|")) for text in texts]
        if self._table is None:
            self._open_up()
            self._table = self._place.add(TableRows(cells))
            return
        if len(self._table.rows) == _TABLE_ROWS:
            self._place.gap()
            self._table = self._place.add(TableRows(self._table.heading))
        self._table.rows.append(cells)
        self._table.version += 1

    def _open_up(self) -> None:
        if self._wants_gap:
            self._place.gap()
        self._wants_gap = False
