"""Code, highlighted a line at a time, with the state of each statement beside it."""

import re
from functools import lru_cache

from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text

from midstream.apps.printable import printable
from midstream.apps.terminal.entries import Entry, hang, shorten

MARKS = {
    "writing": Text("  "),
    "waiting": Text("○ ", "dim"),
    "asking": Text("? ", "bold magenta"),
    "running": Text("▶ ", "bold yellow"),
    "done": Text("✓ ", "green"),
    "failed": Text("✗ ", "bold red"),
    "interrupted": Text("■ ", "yellow"),
    "skipped": Text("– ", "dim"),
    "unknown": Text("? ", "bold yellow"),
    "approved": Text("○ ", "dim"),
    "detached": Text("▶ ", "bold yellow"),
    "stopped": Text("■ ", "yellow"),
    "not made": Text("– ", "dim"),
}
BAR = Text("│ ", "dim")

# The terminal's own colours, which suit its background whether that is light or dark.
_THEME = ANSISyntaxTheme(
    {
        ("Comment",): Style(dim=True, italic=True),
        ("Keyword",): Style(color="magenta"),
        ("Operator", "Word"): Style(color="magenta"),
        ("Name", "Builtin"): Style(color="cyan"),
        ("Name", "Function"): Style(color="blue", bold=True),
        ("Name", "Class"): Style(color="blue", bold=True),
        ("Name", "Decorator"): Style(color="blue"),
        ("Name", "Tag"): Style(color="blue"),
        ("Literal", "String"): Style(color="green"),
        ("Literal", "Number"): Style(color="yellow"),
        ("Generic", "Inserted"): Style(color="green"),
        ("Generic", "Deleted"): Style(color="red"),
    }
)
_PYTHON_STRING = re.compile(
    r"#.*|(?P<long>'''|\"\"\")(?:\\.|.)*?(?:(?P=long)|(?P<open>$))|(['\"])(?:\\.|[^\\])*?\3"
)


@lru_cache(maxsize=32)
def _syntax(language: str) -> Syntax:
    lexer = Syntax("", language).lexer
    return Syntax("", lexer or "text", theme=_THEME, tab_size=4)


def highlight(code: str, language: str) -> Text:
    text = _syntax(language).highlight(printable(code))
    text.remove_suffix("\n")
    text.justify, text.no_wrap = None, False
    return text


@lru_cache(maxsize=256)
def _highlight_line(quotes: str, line: str, language: str) -> Text:
    """Cached, since a line is drawn again at each change of its statement's state."""
    text = highlight(quotes + line, language)
    return text[len(quotes) :] if quotes else text


class CodeLine(Entry):
    def __init__(self, language: str, previous: "CodeLine | None", runs: bool = True) -> None:
        super().__init__()
        self.text, self.status, self.leads = "", "writing", False
        self._language, self._runs = language, runs
        self._quotes: str = previous._open_quotes() if previous else ""
        """The quotes of a string that is still open from an earlier line, for the lexer."""

    def write(self, text: str) -> None:
        self.text = shorten(self.text + text.replace("\r", ""))
        self.version += 1

    def draw(self, width: int, expanded: bool) -> list[Text]:
        if self.status == "skipped":
            body = Text(printable(self.text), "dim")
        else:
            body = _highlight_line(self._quotes, self.text, self._language).copy()
        if self.leads and self.status in ("skipped", "interrupted", "unknown"):
            body.append(f"  ({self.status})", "dim italic")
        if not self._runs:
            return hang(Text("  "), body, width, Text("    "))
        mark = MARKS[self.status if self.leads else "writing"]
        return hang(Text.assemble(mark, BAR), body, width, Text.assemble("  ", BAR, "  "))

    def _open_quotes(self) -> str:
        if self._language != "python":
            return ""
        strings = _PYTHON_STRING.finditer(self._quotes + self.text)
        return next((each["long"] for each in strings if each["open"] is not None), "")


class StatementLines:
    """The lines of one statement, whose first bears the mark of its state."""

    def __init__(self, lines: list[CodeLine], place: Entry) -> None:
        self.place = place
        """Where its output and calls go."""
        self._lines = lines

    def mark(self, status: str) -> None:
        first = next((line for line in self._lines if line.text.strip()), None)
        for line in self._lines:
            line.status, line.leads = status, line is first
            line.version += 1

    def remove(self) -> None:
        for line in self._lines:
            line.remove()


class CodeBlock:
    """A block that runs, as it is written."""

    def __init__(self, place: Entry, language: str) -> None:
        self._place, self._language = place, language
        self._lines: list[CodeLine] = []
        self._line_is_open = False

    def write(self, text: str) -> None:
        for piece in re.findall(r"[^\n]*\n|[^\n]+", text):
            if not self._line_is_open:
                previous = self._lines[-1] if self._lines else None
                self._lines.append(self._place.add(CodeLine(self._language, previous)))
            self._lines[-1].write(piece.removesuffix("\n"))
            self._line_is_open = not piece.endswith("\n")

    def statement(self, line: int, source: str) -> StatementLines:
        lines = self._lines[line - 1 : line + source.rstrip("\n").count("\n")]
        following = lines[-1].below if lines else None
        while following and type(following) is Entry and following is not self._place:
            following = following.below  # the place of another statement on the same line
        place = (following or self._place).nest(Text.assemble("  ", BAR, ("┆ ", "dim")))
        return StatementLines(lines, place)

    def skip_from(self, line: int) -> None:
        StatementLines(self._lines[line - 1 :], self._place).mark("skipped")
