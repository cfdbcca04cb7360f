"""The panel that asks whether a statement, an edit, a call or a grant may go ahead."""

import json
from difflib import ndiff
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.widgets import Static

from midstream.apps import approvals
from midstream.apps.printable import printable
from midstream.apps.terminal.code import highlight
from midstream.apps.terminal.session import Question
from midstream.events import ApprovalRequested
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.runtime.builtins import EDIT_FILE, KEEP_FUNCTION, RUN_CODE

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
            who = "".join(f"{role} ❯ " for role in question.request.roles)
            self.border_title = Content(printable(who + approvals.question(question.request)))
            self._body.update(_details(question.request))
            self.scroll_home(animate=False)


def _details(request: ApprovalRequested) -> Text:
    arguments = request.arguments
    if request.tool == REQUEST_ACCESS:  # A long target would not fit in the title.
        reason = printable(str(arguments.get("reason") or ""))
        return Text.assemble((printable(arguments["target"]), "bold"), f"\n{reason}".rstrip())
    if request.tool == RUN_CODE.name:
        code = arguments["code"].rstrip("\n")
        return highlight(code, arguments["language"] if len(code) <= _MOST_STYLED_CHARS else "text")
    if request.tool == KEEP_FUNCTION and arguments.keys() == {"name", "code"}:
        return highlight(str(arguments["code"]).rstrip("\n"), "python")
    if request.tool == EDIT_FILE.name and arguments.keys() == {"path", "search", "replace"}:
        return _difference(arguments["search"], arguments["replace"])
    rows = [
        Text.assemble((f"{printable(name)}: ", "cyan"), printable(_value(value)))
        for name, value in arguments.items()
    ]
    return Text("\n").join(rows or [Text("No arguments.", "dim")])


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
