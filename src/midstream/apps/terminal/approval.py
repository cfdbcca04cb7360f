"""The panel that asks whether a statement, an edit or a call may go ahead."""

import json
from difflib import ndiff
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from midstream.apps.printable import printable
from midstream.apps.terminal.code import highlight
from midstream.apps.terminal.session import Question
from midstream.events import ApprovalRequested
from midstream.runtime.builtins import EDIT_FILE, RUN_CODE

_MOST_STYLED_CHARS = 10_000


class Approval(VerticalScroll):
    """It shows all that is to be approved, and scrolls if that is long."""

    def __init__(self) -> None:
        super().__init__()
        self.question: Question | None = None
        self.display = False
        self._body = Static()

    def compose(self) -> ComposeResult:
        yield self._body

    def ask(self, question: Question | None) -> None:
        self.question, self.display = question, question is not None
        if question:
            title, body = _describe(question.request)
            who = "".join(f"{role} ❯ " for role in question.request.roles)
            self.border_title = Content(printable(who + title))
            self._body.update(body)
            self.scroll_home(animate=False)


def _describe(request: ApprovalRequested) -> tuple[str, Text]:
    arguments = request.arguments
    if request.tool == RUN_CODE.name:
        code = arguments["code"].rstrip("\n")
        language = arguments["language"] if len(code) <= _MOST_STYLED_CHARS else "text"
        return "Run this?", highlight(code, language)
    if request.tool == EDIT_FILE.name and arguments.keys() == {"path", "search", "replace"}:
        return f"Edit {arguments['path']}?", _difference(arguments["search"], arguments["replace"])
    rows = [
        Text.assemble((f"{printable(name)}: ", "cyan"), printable(_value(value)))
        for name, value in arguments.items()
    ]
    return f"Call {request.tool}?", Text("\n").join(rows or [Text("No arguments.", "dim")])


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)


def _difference(old: str, new: str) -> Text:
    before, after = printable(old).splitlines(), printable(new).splitlines()
    if len(old + new) <= _MOST_STYLED_CHARS:
        lines = [line for line in ndiff(before, after) if not line.startswith("?")]
    else:
        lines = [*(f"- {line}" for line in before), *(f"+ {line}" for line in after)]
    styles = {"+": "green", "-": "red"}
    return Text("\n").join(Text(line, styles.get(line[0], "")) for line in lines)
