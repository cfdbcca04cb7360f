"""A conversation's events as JSON Lines, Markdown, a notebook or a Python script."""

import ast
import json
import keyword
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from midstream import events
from midstream.events import Event
from midstream.messages import Image

Events = Iterable[tuple[int, Event]]

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
# What could make HTML, a link, an image, a fence, maths or a heading. Emphasis and lists stay.
_MARKUP = re.compile(r"[\\`<\[&~$#]|^[ \t]*(?=[=-]+[ \t]*$)", re.MULTILINE)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b", re.MULTILINE)
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAGIC = re.compile(r"^([ \t]*)(?:(\w+) *= *)?(!|%%?)(?=[\w./~$])(.*)$", re.MULTILINE)
_BASE64 = re.compile(r"[A-Za-z0-9+/=]*")
_REPLAY = """\
# Tools ran outside the kernel. Here each one gives back what it returned then.
def _replayed(calls):
    def tool(*values, **named):
        def fits(call):
            given = call["arguments"]
            leading = list(given.values())[: len(values)]
            return list(values) == leading and all(given.get(k) == v for k, v in named.items())

        # Arguments were logged as JSON, so not all compare equal. Then the order decides.
        call = next(filter(fits, calls), calls[0])
        calls.remove(call)
        calls.append(call)
        if call["failed"]:
            raise RuntimeError(call["result"])
        return call["result"]

    return tool
"""
_NOTEBOOK_HELPERS = """\
def final_answer(value):
    return value


def request_access(*_, **__):
    pass
"""
_SCRIPT_HELPERS = """\
def final_answer(value):
    print(value)


def request_access(*_, **__):
    pass


display = print


def _shell(command, capture=False):
    import subprocess

    print(end="", flush=True)
    done = subprocess.run(["bash", "-c", command], capture_output=capture, text=True)
    return done.stdout.splitlines() if capture else None


def _failed(source):
    # This statement raised in the conversation, which went on with what it had done by then.
    try:
        exec(source, globals())
    except Exception as error:
        print(repr(error))
"""


def to_jsonl(log: Events) -> str:
    return "".join(json.dumps({"sequence": n, **event.to_dict()}) + "\n" for n, event in log)


def to_markdown(log: Events) -> str:
    parts = (item if isinstance(item, str) else item.as_markdown() for item in _Story(log).items)
    return "\n\n".join(filter(None, parts)) + "\n"


def to_notebook(log: Events) -> str:
    """Only statements that ran become code. Tool calls are replayed from the log."""
    story = _Story(log)
    cells = [_code_cell(_preamble(story, _NOTEBOOK_HELPERS))]
    for item in story.items:
        if isinstance(item, _Run) and item.is_repeatable():
            magic = "%%bash\n" if item.language == "shell" else ""
            tags = ["raises-exception"] if item.status == "failed" else []
            cells.append(_code_cell(magic + "\n".join(item.sources), item.cell_outputs(), tags))
        elif text := item if isinstance(item, str) else item.as_markdown():
            cells.append({"cell_type": "markdown", "metadata": {}, "source": text})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {
        "cells": [{"id": f"cell-{number}", **cell} for number, cell in enumerate(cells)],
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return json.dumps(notebook, indent=1) + "\n"


def to_script(log: Events) -> str:
    """The statements that ran, with all else as comments. Tool calls are replayed from the log."""
    story = _Story(log)
    parts = [_preamble(story, _SCRIPT_HELPERS)]
    for item in story.items:
        if isinstance(item, _Run):
            parts.append(item.as_script())
        elif isinstance(item, _Prose):
            parts.append(_commented("".join(item.pieces)))
        elif isinstance(item, str):
            parts.append(_commented(item))
    return "\n\n".join(filter(None, parts)) + "\n"


def _without_magics(source: str) -> str:
    """A script has no `!command` or `%magic`, and installs nothing unasked."""

    def line(found: re.Match[str]) -> str:
        indent, name, mark, rest = found.groups()
        word, _, argument = rest.partition(" ")
        if re.search(r"\bpip3? install\b", rest):
            call = f"None  # It needs: {_visible(rest)}"
        elif mark == "!" or word in ("pip", "ls", "cat", "pwd", "mkdir"):
            call = f"_shell({rest!r}, {bool(name)})"
        elif word == "cd":
            call = f"__import__('os').chdir({argument.strip()!r})"
        else:
            call = argument if (mark, word) == ("%", "time") else "None"
        return f"{indent}{name} = {call}" if name else indent + call

    try:
        ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return _MAGIC.sub(line, source)
    return source


def _preamble(story: "_Story", helpers: str) -> str:
    names = (name for name in story.calls if name.isidentifier() and not keyword.iskeyword(name))
    tools = [f"{name} = _replayed({story.calls[name]!r})" for name in names]
    return "\n\n".join([_REPLAY, helpers, *tools]).rstrip()


def _commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in _visible(text).strip().splitlines())


def _code_cell(
    source: str, outputs: Iterable[dict[str, Any]] = (), tags: Iterable[str] = ()
) -> dict[str, Any]:
    return {
        "cell_type": "code",
        "execution_count": None,
        "metadata": {"tags": list(tags)},
        "outputs": list(outputs),
        "source": source,
    }


def _visible(text: str) -> str:
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text.replace("\r\n", "\n"))


def _escaped(text: str) -> str:
    return _MARKUP.sub(lambda found: "\\" + found[0].strip(), _visible(text).strip())


def _fenced(text: str, tag: str = "text") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{tag}\n{_visible(text).rstrip()}\n{fence}"


def _parsed(result: str) -> Any:
    try:
        return json.loads(result, parse_constant=str)
    except (ValueError, RecursionError):
        return result


@dataclass
class _Prose:
    parent: str | None
    pieces: list[str]

    def as_markdown(self) -> str:
        return _escaped("".join(self.pieces))


@dataclass
class _Figure:
    image: Image
    path: str | None

    def as_markdown(self) -> str:
        caption = f"*Figure:* {_escaped(self.path)}" if self.path else "*Figure.*"
        if not self._is_embeddable():
            return caption
        return f"![Figure](data:{self.image.media_type};base64,{self.image.data})\n\n{caption}"

    def as_cell_output(self) -> dict[str, Any]:
        data = {"text/plain": f"<Figure {self.path}>" if self.path else "<Figure>"}
        if self._is_embeddable():
            data[self.image.media_type] = self.image.data
        return {"output_type": "display_data", "data": data, "metadata": {}}

    def _is_embeddable(self) -> bool:
        """A tool chooses an image's type and data, and neither may become markup."""
        return self.image.media_type in _IMAGE_TYPES and bool(_BASE64.fullmatch(self.image.data))


@dataclass
class _Run:
    """Neighbouring statements of one block that ended alike."""

    block: str
    language: str
    sources: list[str]
    status: str = "unfinished"
    error: str = ""
    output: list[str | _Figure] = field(default_factory=list)

    def shown(self) -> Iterator[str | _Figure]:
        """Its text and figures, in order, and then its error."""
        for is_text, pieces in groupby([*self.output, self.error], lambda x: isinstance(x, str)):
            if not is_text:
                yield from pieces
            elif text := "".join(map(str, pieces)):
                yield text

    def cell_outputs(self) -> Iterator[dict[str, Any]]:
        for each in self.shown():
            if isinstance(each, str):
                yield {"output_type": "stream", "name": "stdout", "text": each}
            else:
                yield each.as_cell_output()

    def as_script(self) -> str:
        plain = map(_without_magics, self.sources) if self.language == "python" else self.sources
        code = "\n".join(plain)
        if not self.is_repeatable():
            code = _commented(f"Not run here ({self.language}, {self.status}):\n{code}")
        elif self.language == "shell":
            code = f"_shell({code!r})"
        elif self.status == "failed":
            code = f"_failed({code!r})"
        output = "".join(each for each in self.shown() if isinstance(each, str))
        return code + "\n" + _commented(f"Output:\n{output}") if output else code

    def is_repeatable(self) -> bool:
        """What was interrupted, or killed its kernel, would do the same to a notebook."""
        raised = self.status == "failed" and _EXCEPTION.search(self.error) is not None
        return self.language in ("python", "shell") and (self.status == "done" or raised)

    def as_markdown(self) -> str:
        parts = [_fenced("\n".join(self.sources), self.language)]
        parts += [] if self.status == "done" else [f"*{self.status.capitalize()}.*"]
        parts += [_fenced(x) if isinstance(x, str) else x.as_markdown() for x in self.shown()]
        return "\n\n".join(parts)


class _Story:
    """What happened, in order, as Markdown, prose and runs of statements."""

    def __init__(self, log: Events) -> None:
        self.items: list[str | _Prose | _Figure | _Run] = []
        self.calls: dict[str, list[dict[str, Any]]] = {}
        self._languages: dict[str, str] = {}
        self._queued: dict[str, _Run] = {}
        self._running: dict[str, _Run] = {}
        # A block's last value and its figures arrive after its last statement has ended.
        self._runs: dict[str, _Run] = {}
        self._calling: dict[str, events.CallStarted] = {}
        for _, event in log:
            self._follow_code(event)
            self.items += self._told(event)
        self.items += self._running.values()

    def _follow_code(self, event: Event) -> None:
        match event:
            case events.BlockStarted(block, language):
                self._languages[block] = language
            case events.StatementQueued(id, block, source=source):
                self._queued[id] = _Run(block, self._languages.get(block, "python"), [source])
            case events.StatementStarted(id) if id in self._queued:
                self._runs[id] = self._running[id] = self._queued.pop(id)
            case events.OutputWritten(id, text) if id in self._runs:
                self._runs[id].output.append(text)
            case events.OutputWritten(_, text):
                self.items.append(_fenced(text))
            case events.ImageShown(origin, image, path):
                shown = self._runs[origin].output if origin in self._runs else self.items
                shown.append(_Figure(image, path))
            case events.StatementEnded(id, status, error) if id in self._running:
                run, last = self._running.pop(id), self.items[-1] if self.items else None
                run.status, run.error = status, error
                if isinstance(last, _Run) and (last.block, last.status) == (run.block, status):
                    last.sources += run.sources
                    last.output += run.output
                    self._runs[id] = last
                else:
                    self.items.append(run)
            case events.TaskStarted(roles=()):
                self.items += self._running.values()
                self._running.clear()

    def _told(self, event: Event) -> Iterator[str | _Prose]:
        last = self.items[-1] if self.items else None
        match event:
            case events.TaskStarted(task, roles=roles):
                yield f"### {_escaped(' › '.join(roles))}" if roles else "## Task"
                yield _escaped(task)
            case events.TextWritten(text) if (
                isinstance(last, _Prose) and last.parent == event.parent
            ):
                last.pieces.append(text)
            case events.TextWritten(text) if text.strip():
                yield _Prose(event.parent, [text])
            case events.CallStarted(id):
                self._calling[id] = event
            case events.CallEnded(id, status, result) if id in self._calling:
                call = self._calling.pop(id)
                if call.statement and status != "cancelled":
                    self.calls.setdefault(call.tool, []).append(
                        {
                            "arguments": call.arguments,
                            "failed": status == "failed",
                            "result": _parsed(result),
                        }
                    )
                arguments = json.dumps(call.arguments, ensure_ascii=False)
                yield f"*Call {status}:*\n\n" + _fenced(f"{call.tool} {arguments}\n{result}")
            case events.FileEdited(diff=diff):
                yield _fenced(diff, "diff")
            case events.TaskEnded("answered", answer):
                text = answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False)
                if not (isinstance(last, _Prose) and last.as_markdown() == _escaped(text)):
                    yield f"**Answer:** {_escaped(text)}"
            case events.TaskEnded(status, detail=detail):
                yield f"**Ended ({status}).** {_escaped(detail)}"
