"""What the `midstream train` commands do at the terminal."""

import asyncio
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from midstream.agent import Agent
from midstream.apps.printable import printable
from midstream.apps.tools_file import load_tools
from midstream.apps.wording import call_text
from midstream.errors import MidstreamError, missing_extra
from midstream.models import ScriptedModel
from midstream.search.embeddings import USUAL_MODEL
from midstream.search.functions import DocSearch
from midstream.search.index import Entry
from midstream.store.log import Log
from midstream.tools.tool import Tool
from midstream.train import Report
from midstream.train.examples import logged_examples, read_examples
from midstream.train.retriever import EPOCHS, read_queries, train_retriever
from midstream.train.stages import FILTERED, Candidate, read_corpus, read_stage

_SECONDS_BETWEEN_LINES = 10
_CONTEXT_CHARS = 40


def teach_toolkens(
    model: str,
    data: Path | None,
    from_log: bool,
    tool_files: Sequence[Path],
    out: Path,
    limit: int | None,
    epochs: int,
    seed: int,
    retrain: bool,
) -> None:
    if bool(data) == from_log:
        raise MidstreamError("Pass either --data FILE or --from-log.")
    examples = [*islice(read_examples(data) if data else logged_examples(Log()), limit)]
    tools = _tools(tool_files)
    _require_extra()
    from midstream.train.student import Student
    from midstream.train.toolken import train_toolken

    with _progress() as report:
        trained = train_toolken(
            Student(model, report),
            examples,
            out,
            tools=tools,
            epochs=epochs,
            seed=seed,
            retrain=retrain,
            report=report,
        )
    score = trained.held_out
    print(printable(f"Taught {', '.join(tool.name for tool in trained.tools)}."))
    print(
        f"On the {score.wanted:,} held-out calls that chose the bias, {trained.tools[0].bias:g}: "
        f"precision {score.precision:.0%}, recall {score.recall:.0%}."
    )
    _say_how_to_use(out, brings_tools=all(tool.built_in for tool in trained.tools))


def teach_toolformer(
    model: str,
    data: Path,
    tool_files: Sequence[Path],
    examples: Path | None,
    out: Path,
    limit: int | None,
    seed: int,
    *,
    margin: float | None,
    sampling: dict[str, Any],
    tuning: dict[str, Any],
) -> None:
    texts, tools = [*islice(read_corpus(data), limit)], _tools(tool_files)
    _require_extra()
    from midstream.train.lessons import lessons_for
    from midstream.train.student import Student
    from midstream.train.toolformer import train_toolformer
    from midstream.train.tuning import Tuning

    lessons = [
        replace(each, sampling=replace(each.sampling, **sampling), **given(margin=margin))
        for each in lessons_for(tools, examples)
    ]
    with _progress() as report:
        student, how = Student(model, report), Tuning(**tuning)
        passages = train_toolformer(student, texts, lessons, out, how, seed=seed, report=report)
    calls = [call for passage in passages for call in passage.calls]
    for name in (lesson.taught.name for lesson in lessons):
        kept = [not call.rejected for call in calls if call.tool == name]
        print(f"Kept {sum(kept):,} of {len(kept):,} calls to {name}.")
    print(printable(f"To see them: midstream train calls {out}"))
    _say_how_to_use(out, brings_tools=all(lesson.taught.built_in for lesson in lessons))


def teach_retriever(
    docs: Sequence[str], data: Path, out: Path, base: str | None, epochs: int | None, seed: int
) -> None:
    pool = asyncio.run(_entries_of(docs))
    queries = read_queries(data, pool)
    with _progress() as report:
        parts = base or USUAL_MODEL, pool, queries, out, lambda text: report(text, 0, 0)
        train_retriever(*parts, epochs=epochs or EPOCHS, seed=seed)
    print(printable(f"To use it: midstream --docs {' --docs '.join(docs)} --embeddings {out}"))


async def _entries_of(docs: Sequence[str]) -> Sequence[Entry]:
    """A package's docs are read in the sandbox, as an agent's are."""
    async with Agent(ScriptedModel(), docs=docs, log=False).conversation() as chat:
        for search in (each for each in chat.tools if isinstance(each, DocSearch)):
            return search.index.entries
    raise MidstreamError(f"There are no docs in {', '.join(docs)}.")


def show_calls(folder: Path, kept: bool | None) -> None:
    if not (folder / FILTERED).exists():
        raise MidstreamError(f"{folder} has no filtered calls. Run `midstream train toolformer`.")
    for passage in read_stage(folder / FILTERED):
        for call in passage.calls:
            if kept in (None, not call.rejected):
                print(printable(_describe(call, passage.text)))


def _describe(call: Candidate, text: str) -> str:
    before, after = text[: call.position][-_CONTEXT_CHARS:], text[call.position :][:_CONTEXT_CHARS]
    result = "" if call.result is None else f" -> {call.result}"
    shown = " ".join(f"{before} [{call_text(call.tool, call.arguments)}{result}] {after}".split())
    verdict = f"Rejected, as {call.rejected}." if call.rejected else "Kept."
    if losses := call.losses:
        alone = "" if losses.call_only is None else f", {losses.call_only:.2f} with the call alone"
        gain = f"{losses.gain:.2f}" if alone else f"at most {losses.gain:.2f}"
        verdict += (
            f" Gain {gain}. Loss {losses.with_result:.2f} with the result, "
            f"{losses.no_call:.2f} with no call{alone}."
        )
    return f"{shown}\n    {verdict}"


def given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


def _tools(files: Sequence[Path]) -> list[Tool]:
    tools = [each for path in files for each in load_tools(path) if isinstance(each, Tool)]
    if files and not tools:
        raise MidstreamError("Training takes @tool functions, and the tools files have none.")
    return tools


def _require_extra() -> None:
    if not all(map(find_spec, ("torch", "transformers", "peft", "psutil"))):
        raise missing_extra("Training", "train")


def _say_how_to_use(out: Path, *, brings_tools: bool) -> None:
    flags = "" if brings_tools else " --tools FILE.py"
    print(printable(f"To use it: midstream run --model local:{out}{flags} TASK"))


@contextmanager
def _progress() -> Iterator[Report]:
    """A bar at a terminal, and otherwise a line now and then. All goes to stderr."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    bar = Progress(*columns, console=console, transient=True)
    task, current, due = bar.add_task("Starting"), "", 0.0

    def report(stage: str, done: int, total: int) -> None:
        nonlocal task, current, due
        text = printable(f"{stage}: {done:,} of {total:,}" if total else stage)
        if stage != current:
            bar.remove_task(task)
            task, current, due = bar.add_task(text, total=total or None), stage, 0
        bar.update(task, description=text, completed=done)
        if done == total or not (console.is_terminal or time.monotonic() < due):
            console.print(text, markup=False, highlight=False, soft_wrap=True)
            due = time.monotonic() + _SECONDS_BETWEEN_LINES

    with redirect_stdout(sys.stderr), bar if console.is_terminal else nullcontext():
        yield report
