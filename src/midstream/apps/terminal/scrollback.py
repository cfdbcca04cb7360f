"""Draws the transcript as a chain of entries. A past conversation is drawn by replaying its log."""

from collections.abc import Sequence

from rich.text import Text

from midstream import events as e
from midstream.apps import transcript as t
from midstream.apps.printable import printable
from midstream.apps.terminal.code import MARKS, CodeBlock, StatementLines
from midstream.apps.terminal.entries import Entry, Folded, Line, shorten
from midstream.apps.terminal.markdown import MarkdownWriter
from midstream.apps.terminal.mentions import as_typed
from midstream.apps.wording import rewind_text, score_text

_INDENT = Text("  ")
_RESULT_CHARS = 80


class Scrollback:
    """All that the chat has shown: the conversation, and the chat's own notes among it."""

    def __init__(self) -> None:
        self.end = Entry()
        self.answer = ""
        """The model's last answer."""
        self.figures: list[e.ImageShown] = []
        self._transcript = t.Transcript()
        self._places: dict[t.Part, Entry] = {}
        """Where what a task, a statement or a call holds is added."""
        self._writers: dict[t.Part, MarkdownWriter | Folded] = {}
        """What takes the next text of a prose, or the next output of a statement."""
        self._blocks: dict[t.Block, CodeBlock] = {}
        self._statements: dict[t.Statement, StatementLines] = {}
        self._calls: dict[t.Call, Line] = {}
        self._last_prose: MarkdownWriter | None = None
        self._download: Line | None = None
        self._printed: Folded | None = None

    def note(self, text: str, style: str = "", mark: str = "  ") -> None:
        """Something from the chat itself."""
        self.end.gap().say(text, style, mark)

    def typed(self, text: str) -> None:
        self.end.gap().say(text, "bold", "❯ ", "bold cyan")

    def table(self, rows: Sequence[tuple[str, str]]) -> None:
        """Names, each with what it is."""
        self.end.gap()
        column = min(24, max(len(name) for name, _ in rows))
        for name, about in rows:
            self.end.say(about, mark=f"  {name:<{column}}  ", mark_style="cyan")

    def diff(self, path: str, diff: str, place: Entry | None = None) -> None:
        place, lines = (place or self.end).gap(), diff.rstrip("\n").split("\n")
        lines = lines[next((n for n, line in enumerate(lines) if line[:2] == "@@"), len(lines)) :]
        signs = [line[:1] for line in lines]
        place.say(f"{path}  +{signs.count('+')} -{signs.count('-')}", "bold", "✎ ", "green")
        for line in (each.removesuffix("\r") for each in lines):
            if line.startswith("@@"):
                place.say(line, "dim", "  ")
            else:
                place.say(line[1:], {"+": "green", "-": "red"}.get(line[:1], ""), f"  {line[:1]} ")

    def printed(self, text: str) -> None:
        """What a tool or a library wrote in this process. The model does not see it."""
        place = self._place(next(reversed(self._calls), None))
        if self._printed is None or place.above is not self._printed:
            self._printed = place.add(Folded("dim", 2, 3))
        self._printed.write(text)

    def show(self, event: e.Event) -> None:
        for change in self._transcript.read(event):
            self._draw(change)

    def break_off(self) -> None:
        for change in self._transcript.break_off():
            self._draw(change)

    def _place(self, part: t.Part | None) -> Entry:
        return self._places.get(part, self.end) if part else self.end

    def _draw(self, change: t.Change) -> None:
        match change:
            case t.Opened(t.Task() as task):
                self._start(task)
            case t.Closed(t.Task() as task):
                self._finish(task)
            case t.Noted():
                self._note(self._place(change.part), change.event)
            case t.Opened(t.Call() as call) | t.Changed(t.Call() as call):
                self._draw_call(call)
            case t.Closed(t.Call() as call):
                self._close_call(call)
            case _:
                self._draw_prose(change)
                self._draw_code(change)

    def _start(self, task: t.Task) -> None:
        if task.roles:
            self._places[task] = self._place(task.call).nest(Text("┃ ", "blue"))
            self._places[task].say(task.prompt, "", "❯ ", "bold blue")
        else:
            self.typed("(your own code)" if task.by_user else as_typed(task.prompt))
            self._places[task] = self.end.nest(_INDENT)

    def _finish(self, task: t.Task) -> None:
        place, end = self._place(task), task.end
        if end and end.status not in ("answered", "failed"):
            place.gap().say("Cut." if end.status == "cut" else end.detail, "yellow", "■ ")
        elif task.by_user:
            pass  # Its statements have said it all.
        elif end and end.status == "failed":
            place.gap().say(end.detail, "red", "✗ ")
        elif end and (text := task.unshown_answer) is not None:
            if isinstance(end.answer, str) and "\n" in text.strip():
                writer = MarkdownWriter(place)
                writer.write(text)
                writer.close()
            else:
                place.gap().say(text, "bold", "● ", "green")
        if not task.roles:
            self.answer = self.answer if task.by_user else task.answer or self.answer
            for table in (self._places, self._writers, self._blocks, self._statements):
                table.clear()

    def _draw_prose(self, change: t.Change) -> None:
        match change:
            case t.Opened(t.Prose(task, is_reasoning=True) as prose):
                self._writers[prose] = self._place(task).gap().add(Folded("dim italic", 1, 3))
            case t.Opened(t.Prose(task) as prose):
                self._writers[prose] = self._last_prose = MarkdownWriter(self._place(task))
            case t.Wrote(t.Prose() as prose, text):
                self._writers[prose].write(text)
            case t.Closed(t.Prose() as prose):
                if isinstance(writer := self._writers.pop(prose), MarkdownWriter):
                    writer.close()

    def _draw_code(self, change: t.Change) -> None:
        match change:
            case t.Opened(t.Block(task, language) as block):
                place = self._place(task) if task.by_user else self._place(task).gap()
                if language != "python":
                    place.say(language, "dim italic", "  ╷ ", "dim")
                self._blocks[block] = CodeBlock(place.nest(Text()), language)
            case t.Wrote(t.Block() as block, text):
                self._blocks[block].write(text)
            case t.Closed(t.Block() as block) if block.has_rest:
                self._blocks[block].skip_from(block.rest_line)
            case t.Opened(t.Statement() as statement):
                lines = self._blocks[statement.block].statement(statement.line, statement.source)
                self._statements[statement], self._places[statement] = lines, lines.place
                lines.mark(statement.state)
            case t.Changed(t.Statement() as statement):
                self._statements[statement].mark(statement.state)
            case t.Wrote(t.Statement() as statement, text):
                place = self._place(statement)
                if statement not in self._writers or place.above is not self._writers[statement]:
                    self._writers[statement] = place.add(Folded("", 8, 4))
                self._writers[statement].write(text)
            case t.Closed(t.Statement() as statement):
                lines = self._statements.pop(statement)
                lines.mark(statement.state)
                if statement.only_answers and not statement.task.by_user:
                    lines.remove()
                elif statement.error:
                    style = "red" if statement.state == "failed" else "dim"
                    lines.place.add(Folded(style, 4, 8, statement.error))

    def _draw_call(self, call: t.Call) -> None:
        if call not in self._calls:
            place = self._place(call.statement or call.task)
            if not (call.statement or self._calls):
                place.gap()
            self._calls[call] = place.add(Line("", "", Text()))
            self._places[call] = place.nest(_INDENT)
        room = _RESULT_CHARS if call.state == "done" else 5 * _RESULT_CHARS
        outcome = call.outcome if len(call.outcome) <= room else call.outcome[: room - 1] + "…"
        text = f"{call.text} → {outcome}" if outcome else f"{call.text}  {call.progress}".rstrip()
        text = call.role.roles[-1] if call.role else text
        style = "red" if call.state == "failed" else "bold blue" if call.role else "dim"
        self._calls[call].show(
            printable(shorten(text)).replace("\n", " "), style, MARKS[call.state]
        )

    def _close_call(self, call: t.Call) -> None:
        is_late = call not in self._places  # Its task is over, and may be out of sight.
        self._draw_call(call)
        line = self._calls.pop(call)
        self._places.pop(call, None)
        if is_late:
            self.note(f"{call.text} has ended: {shorten(call.outcome)}", "yellow", "! ")
        elif call.edit:
            line.remove()
            if self._last_prose:
                self._last_prose.retract(call.edit.path)
            self.diff(call.edit.path, call.edit.diff, self._place(call.statement or call.task))
        elif not call.id:  # It was too broken to make, and the reason may be long.
            line.remove()
            self._place(call.task).say(call.result, "red", "✗ ")

    def _note(self, place: Entry, event: e.Event) -> None:
        match event:
            case e.Notice(text, "warning"):
                place.gap().say(text, "yellow", "! ")
            case e.Notice(text):
                is_download = text.startswith("Downloading") and "\n" not in text
                if is_download and self._download and place.above is self._download:
                    self._download.remove()
                place.gap().say(text, "dim", "· ")
                line = place.above
                self._download = line if is_download and isinstance(line, Line) else None
            case e.Observed(text):
                place.gap().nest(_INDENT).add(Folded("dim", 6, 2, text))
            case e.Scored():
                place.gap().say(score_text(event), "cyan", "· ")
            case e.Rewound():
                place.gap().say(rewind_text(event), "yellow", "↶ ")
            case e.HistoryCompacted():
                place.gap().say("The earlier conversation was summarised.", "dim", "· ")
            case e.CallRepaired(tool, _, detail):
                place.say(f"Fixed a call of {tool}: {detail}", "dim", "~ ", "yellow")
            case e.ImageShown(_, _, path):
                self.figures.append(event)
                opens = f"/open {len(self.figures)}"
                place.say(f"Figure: {path} ({opens})" if path else f"Image ({opens})", "cyan", "▣ ")
            case e.PlanUpdated(steps, done):
                place.gap()
                for index, step in enumerate(steps):
                    style = "dim" if index < done else "bold" if index == done else ""
                    place.say(step, style, "[x] " if index < done else "[ ] ", "cyan")
