"""Shows a run's progress, tables and figures in the Jupyter cell that started it."""

import sys
import time
from html import escape
from importlib import import_module
from typing import Any

from midstream import events as e

_SECONDS_BETWEEN_UPDATES = 0.1
_MOST_CHARS = 4_000
_MOST_ROWS = 10
_STYLES = {
    e.TextWritten: "font-family: inherit",
    e.CodeWritten: "border-left: 3px solid #888; padding-left: 1ch",
    e.OutputWritten: "opacity: 0.75",
}


def in_a_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


class NotebookView:
    """An observer of events. Text streams into one output, which is updated in place."""

    def __init__(self) -> None:
        self._display = import_module("IPython.display").display
        self._handle: Any = None
        self._kind: Any = None
        self._text, self._is_stale, self._due = "", False, 0.0

    def __call__(self, event: e.Event) -> None:
        match event:
            case e.TextWritten(text) | e.CodeWritten(_, text) | e.OutputWritten(_, text):
                if not event.roles:
                    self._write(type(event), text)
            case e.ImageShown(_, image):
                self._show({image.media_type: image.data, "text/plain": "<a figure>"})
            case e.TableShown():
                if event.printed and event.printed in self._text:
                    self._text, self._is_stale = self._text.replace(event.printed, ""), True
                self._show({"text/html": _table(event), "text/plain": f"<{event.total} rows>"})
            case e.StatementEnded(_, "failed", text) | e.Notice(text) if not event.roles:
                self._show({"text/plain": text[-_MOST_CHARS:]})
            case e.StatementStarted() | e.ReplyEnded() | e.StepEnded():
                self._update()

    def _write(self, kind: type[e.Event], text: str) -> None:
        if kind is not self._kind:
            if not text.strip():
                return
            self._end_text()
        self._kind, self._text, self._is_stale = kind, (self._text + text)[-_MOST_CHARS:], True
        if time.monotonic() > self._due:
            self._update()

    def _update(self) -> None:
        if not self._is_stale:
            return
        self._is_stale, self._due = False, time.monotonic() + _SECONDS_BETWEEN_UPDATES
        style = f"white-space: pre-wrap; {_STYLES[self._kind]}"
        shown = f'<pre style="{style}">{escape(self._text.rstrip())}</pre>'
        bundle = {"text/html": shown, "text/plain": self._text}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = self._display(bundle, raw=True, display_id=True)

    def _end_text(self) -> None:
        self._update()
        self._handle, self._kind, self._text = None, None, ""

    def _show(self, bundle: dict[str, str]) -> None:
        self._end_text()
        self._display(bundle, raw=True)


def _table(table: e.TableShown) -> str:
    def row(tag: str, cells: tuple[str | None, ...]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell or '')}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", each) for each in table.rows[:_MOST_ROWS])
    return f"<table>{row('th', table.columns)}{body}</table><p>{table.total:,} rows</p>"
