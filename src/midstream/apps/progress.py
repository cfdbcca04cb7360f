"""Shows a task on stderr. Finished lines scroll; on a terminal, those in progress move below."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Self, TextIO

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from midstream import events as e
from midstream.apps import transcript as t
from midstream.apps.printable import printable
from midstream.apps.wording import rewind_text, score_text, usage_text
from midstream.util.plural import counted

_MARKS = {
    **dict.fromkeys(["waiting", "asking", "approved"], ("·", "dim")),
    **dict.fromkeys(["running", "detached"], ("▸", "yellow")),
    **dict.fromkeys(["failed", "interrupted", "stopped"], ("✗", "red")),
    **dict.fromkeys(["skipped", "not made"], ("-", "dim")),
    "writing": ("…", "dim"),
    "done": ("✓", "green"),
    "unknown": ("?", "yellow"),
}
_OUTPUT_LINES = 40
_LINE_CHARS = 500
_LIVE_LINES = 14
_HOLD_SECONDS = 1.0


@dataclass
class _Held:
    """A statement's rows are held briefly, so a quick one is printed once, with its outcome."""

    started: float | None = None
    printed: bool = False
    rows: list[Text] = field(default_factory=list)
    partial_output: str = ""
    output_lines: int = 0


def _rows(task: t.Task, mark: str, text: str, mark_style: str = "", style: str = "") -> list[Text]:
    rows = printable(text).rstrip("\n").split("\n") if text.strip() else []
    indent, rest = "    " * len(task.roles), mark if mark.endswith("│") else " " * len(mark)
    return [
        Text.assemble(indent, (rest if index else printable(mark), mark_style), " ", (row, style))
        for index, row in enumerate(rows)
    ]


def _marked(task: t.Task, state: str, source: str) -> list[Text]:
    mark, style = _MARKS[state]
    suffix = f"  ({state})" if state in ("skipped", "unknown") else ""
    return _rows(task, mark, source.strip("\n") + suffix, style, "dim" if style == "dim" else "")


def _call_rows(call: t.Call) -> list[Text]:
    mark, style = _MARKS[call.state]
    outcome = call.outcome[:80] if call.state == "done" else call.outcome[:2_000]
    text = f"{call.text} → {outcome}" if outcome else f"{call.text} {call.progress}"
    text = f"edited {call.edit.path}" if call.edit else text if call.id else call.result
    return _rows(call.task, f"  {mark}" if call.statement else mark, text, style, "dim")


def _as_drawn(line: str) -> str:
    """The start of what follows the last carriage return, as of a progress bar."""
    last = line.rpartition("\r")[2]
    return last if len(last) <= _LINE_CHARS else f"{last[:_LINE_CHARS]}…"


class Progress:
    """Draws the transcript as lines that scroll, for `midstream run` and `midstream log show`."""

    def __init__(self, file: TextIO | None = None) -> None:
        self._console = Console(file=file or sys.stderr, highlight=False, soft_wrap=True)
        self._transcript = t.Transcript()
        self._open: dict[t.Part, None] = {}
        """The parts in progress, in order."""
        self._prose: dict[t.Task, str] = {}
        """Held until it is clear that it is not the answer, which goes to stdout."""
        self._held: dict[t.Statement, _Held] = {}
        self._asking = threading.Lock()
        self._steps, self._began, self._now = 0, 0.0, 0.0
        self._live = Live(
            console=self._console,
            get_renderable=self._in_progress,
            transient=True,
            refresh_per_second=15,
        )

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Keep the moving lines off a question."""
        with self._asking:
            self.__exit__()
            yield
            self.__enter__()

    def show(self, event: e.Event) -> None:
        self._now = event.time
        for change in self._transcript.read(event):
            self._draw(change)

    def show_unfinished(self) -> None:
        """Print what never ended, as in the log of a program that was killed."""
        for change in self._transcript.break_off():
            self._draw(change)

    def _track(self, change: t.Change) -> None:
        match change:
            case t.Opened(part):
                self._open[part] = None
                if isinstance(part, t.Block | t.Call):
                    self._print_prose(part.task)
            case t.Closed(part):
                self._open.pop(part, None)

    def _draw(self, change: t.Change) -> None:
        self._track(change)
        match change:
            case t.Opened(t.Task() as task):
                self._start(task)
            case t.Closed(t.Task() as task):
                self._finish(task)
            case t.Wrote(t.Prose(task, is_reasoning=False), text):
                self._prose[task] = self._prose.get(task, "") + text
            case t.Closed(t.Block() as block) if block.has_rest:
                self._print(_marked(block.task, "skipped", block.rest))
            case t.Opened(t.Statement() as statement):
                self._held[statement] = _Held()
            case t.Changed(t.Statement(state="running") as statement):
                self._held[statement].started = self._now
            case t.Wrote(t.Statement() as statement, text):
                self._output(statement, text)
            case t.Closed(t.Statement() as statement):
                self._close(statement)
            case t.Opened(t.Call(state="asking")):
                self._release_running()
            case t.Closed(t.Call() as call) | t.Changed(t.Call(state="detached") as call):
                self._beneath(call.statement, _call_rows(call))
            case t.Noted():
                self._note(change)

    def _start(self, task: t.Task) -> None:
        if task.roles:
            self._release_running()
            self._print(_rows(task, f"{task.roles[-1]} ←", task.prompt, "bold cyan"))
        else:
            self._steps, self._began = 0, self._now

    def _finish(self, task: t.Task) -> None:
        if task.answer is None:
            self._print_prose(task)
        self._prose.pop(task, None)
        if (end := task.end) and task.roles:
            self._print(_rows(task, f"{task.roles[-1]} →", task.answer or end.detail, "bold cyan"))
        elif end and end.usage.output_tokens:
            steps, seconds = counted(self._steps, "step"), end.time - self._began
            self._print([Text(f"{steps}, {usage_text(end.usage)}, {seconds:.1f} s", "dim")])

    def _note(self, noted: t.Noted) -> None:
        task = noted.task
        match noted.event:
            case e.StepStarted(number):
                self._steps += 1
                self._print_prose(task)
                self._print([Text(f"{'    ' * len(task.roles)}Step {number}", "bold")])
            case e.StepEnded(_, "person" | "stopped"):
                self._print_prose(task)
            case e.Rewound() as rewound:
                self._print([Text(printable(rewind_text(rewound)), "yellow")])
            case e.Notice(text, level):
                self._print([Text(printable(text), "yellow" if level == "warning" else "dim")])
            case e.CallRepaired(tool, _, detail):
                self._print(_rows(task, "~", f"Fixed a call of {tool}: {detail}", "yellow", "dim"))
            case e.ImageShown(path=path):
                rows = _rows(task, "  │", f"(an image: {path})" if path else "(an image)", "dim")
                self._beneath(noted.part if isinstance(noted.part, t.Statement) else None, rows)
            case e.PlanUpdated(steps, done):
                for index, step in enumerate(steps):
                    self._print(_rows(task, "[x]" if index < done else "[ ]", step, "cyan"))
            case e.Observed(text):
                lines = [_as_drawn(line) for line in text.split("\n")]
                if (hidden := len(lines) - _OUTPUT_LINES) > 0:
                    lines[_OUTPUT_LINES:] = [f"({hidden:,} more lines)"]
                self._print(_rows(task, "  │", "\n".join(lines), "cyan", "dim"))
            case e.Scored() as scored:
                self._print(_rows(task, "·", score_text(scored), "cyan"))

    def _output(self, statement: t.Statement, text: str) -> None:
        if (held := self._held.get(statement)) is None:  # a block's last value
            self._print(_rows(statement.task, "  │", text, "dim")[:_OUTPUT_LINES])
            return
        *whole, partial = (held.partial_output + text).replace("\r\n", "\n").split("\n")
        room = max(0, _OUTPUT_LINES - held.output_lines)
        # A closing \r may be half of a line's end.
        held.partial_output = _as_drawn(partial[:-1]) + partial[-1:]
        held.output_lines += len(whole)
        shown = "\n".join(map(_as_drawn, whole[:room]))
        self._beneath(statement, _rows(statement.task, "  │", shown, "dim"))

    def _close(self, statement: t.Statement) -> None:
        held, task = self._held[statement], statement.task
        held.started = None
        if held.partial_output:
            self._output(statement, "\n")
        if held.printed:
            held.rows += _marked(task, statement.state, f"(line {statement.line})")
        if (hidden := held.output_lines - _OUTPUT_LINES) > 0:
            held.rows += _rows(task, "  │", f"({hidden:,} more lines)", "dim", "dim")
        if not statement.only_answers:
            self._release(statement)
        self._print(_rows(task, "  │", statement.error, "red", "red"))
        del self._held[statement]

    def _beneath(self, statement: t.Statement | None, rows: list[Text]) -> None:
        if statement is None or (held := self._held.get(statement)) is None:
            self._print(rows)
            return
        held.rows += rows
        if held.printed or self._now - (held.started or self._now) > _HOLD_SECONDS:
            self._release(statement)

    def _release_running(self) -> None:
        for statement in self._held:
            if statement.state == "running":
                self._release(statement)

    def _release(self, statement: t.Statement) -> None:
        held = self._held[statement]
        source = [] if held.printed else _marked(statement.task, statement.state, statement.source)
        rows, held.rows, held.printed = source + held.rows, [], True
        self._print(rows)

    def _print_prose(self, task: t.Task) -> None:
        self._print(_rows(task, " ", self._prose.pop(task, "").strip()))

    def _print(self, rows: list[Text]) -> None:
        if rows:
            self._console.print(Text("\n").join(rows))

    def _in_progress(self) -> Group:
        """Rich calls this on a thread of its own."""
        parts = list(self._open)
        rows: list[Text] = []
        for part in sorted(parts, key=lambda part: isinstance(part, t.Block)):
            match part:
                case t.Task():
                    idle = "waiting for the model" if part is parts[-1] else ""
                    prose = _rows(part, " ", self._prose.get(part, "").strip())
                    rows += prose or _marked(part, "writing", idle)
                case t.Prose(task, is_reasoning=True):
                    rows += _marked(task, "writing", "thinking")
                case t.Statement(task) if held := self._held.get(part):
                    rows += [] if held.printed else _marked(task, part.state, part.source)
                    rows += [*held.rows, *_rows(task, "  │", _as_drawn(held.partial_output), "dim")]
                case t.Call():
                    rows += _call_rows(part)
                case t.Block(task):
                    rows += _marked(task, "writing", part.rest)
        return Group(*rows[-_LIVE_LINES:])
