"""Prints what the log holds."""

import json
import os
import sys
from contextlib import closing
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

from midstream.apps.printable import printable
from midstream.apps.wording import answer_text, usage_text
from midstream.errors import MidstreamError
from midstream.events import TaskEnded, TaskMarked, TaskStarted
from midstream.store import export
from midstream.store.ids import short
from midstream.store.log import Log
from midstream.util.files import write_file

EXPORTS = {
    "jsonl": export.to_jsonl,
    "markdown": export.to_markdown,
    "notebook": export.to_notebook,
    "script": export.to_script,
}
SUFFIXES = {".md": "markdown", ".ipynb": "notebook", ".py": "script"}


def print_list(log: Log, search: str | None, limit: int, *, as_json: bool) -> None:
    found = log.conversations(search, limit)
    if as_json:
        for each in found:
            print(json.dumps(asdict(each)))
    elif not found:
        print(f"No conversation {'mentions that' if search else 'is stored'}.", file=sys.stderr)
    else:
        print(
            f"{'ID':8}  {'WHEN':16}  {'STATUS':11}  {'TOKENS':>10}  {'COST':>8}  {'TIME':>7}  TASK"
        )
        for each in found:
            usage = each.usage
            when = f"{datetime.fromtimestamp(each.updated):%Y-%m-%d %H:%M}"
            tokens = f"{'~' * usage.estimated}{usage.input_tokens + usage.output_tokens:,}"
            cost = "-" if usage.cost is None else f"${usage.cost:.4f}"
            spent = f"{tokens:>10}  {cost:>8}  {each.seconds:>5.0f} s"
            print(
                f"{short(each.id):8}  {when}  {each.status:11}  {spent}  "
                + printable(each.title[:60])
            )


def print_conversation(log: Log, id: str) -> None:
    from midstream.apps.progress import Progress

    about = log.summary(id)
    print(printable(f"{about.id}: {about.model} in {about.workspace}"))
    print(f"{about.status}, {usage_text(about.usage)}, {about.seconds:.1f} s")
    progress = Progress(sys.stdout)
    for _, event in log.events(id):
        if isinstance(event, TaskStarted) and not event.roles:
            progress.show_unfinished()
            print(printable(f"\nTask: {event.task}"))
        elif isinstance(event, TaskEnded) and not event.roles:
            progress.show_unfinished()
            answered = event.status == "answered"
            print(printable(f"Answer: {answer_text(event.answer)}" if answered else event.detail))
        elif isinstance(event, TaskMarked):
            print(f"Marked {'good' if event.good else 'bad'}.")
        progress.show(event)
    progress.show_unfinished()


def mark_conversation(log: Log, id: str, verdict: str) -> None:
    with closing(log.open(id)) as journal:
        started = (event for _, event in log.events(id) if isinstance(event, TaskStarted))
        if not (tasks := [each.task for each in started if each.model and not each.roles]):
            raise MidstreamError(f"No model has had a task in conversation {journal.id}.")
        journal.record(TaskMarked(verdict == "good"))
    print(printable(f"Marked {verdict}: {' '.join(tasks[-1].split())[:100]}"))


def export_into(log: Log, workspace: Path, name: str, id: str) -> Path:
    """The model's code can plant a link in the workspace, so none is followed there."""
    path = workspace / Path(name).expanduser()
    if path.suffix.lower() not in (*SUFFIXES, ".jsonl"):
        raise MidstreamError("End the file's name in .md, .ipynb, .py or .jsonl.")
    if os.path.lexists(path):
        raise MidstreamError(f"{path} exists. Give another name.")
    if path.is_relative_to(workspace):
        text = EXPORTS[SUFFIXES.get(path.suffix.lower(), "jsonl")](log.events(id))
        write_file(workspace, str(path.relative_to(workspace)), text.encode())
    else:
        export_conversation(log, id, None, path)
    return path


def export_conversation(log: Log, id: str, format: str | None, output: Path | None) -> None:
    format = format or SUFFIXES.get(output.suffix.lower() if output else "", "jsonl")
    data = EXPORTS[format](log.events(id)).encode()
    if output is None:
        sys.stdout.buffer.write(data)
        return
    try:
        output.write_bytes(data)
    except OSError as error:
        raise MidstreamError(f"{output} cannot be written: {error.strerror}.") from None
