"""Shows an evaluation: its attempts on stderr as they end, and its report on stdout."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn
from rich.text import Text

from midstream.apps.printable import printable
from midstream.evals.attempts import Attempt
from midstream.evals.evaluation import Evaluation, OnAttempt
from midstream.evals.report import AMOUNTS, Report, Summary
from midstream.evals.setups import Setup
from midstream.evals.statistics import Paired
from midstream.util.plural import counted

_DETAIL_CHARS = 160
_ESTIMATE_OVER_SECONDS = 3600
_FORMATS = {"steps": ".2f", "input_tokens": ",.0f", "output_tokens": ",.0f", "cost": ".5f"}
_LABELS = {"input_tokens": "tokens in", "output_tokens": "tokens out", "cost": "cost, $"}


@contextmanager
def attempts_shown(evaluation: Evaluation, *, quiet: bool) -> Iterator[OnAttempt | None]:
    if quiet:
        yield None
        return
    console = Console(stderr=True, highlight=False, soft_wrap=True)
    total = len(evaluation.planned)
    done = total - len(evaluation.remaining())
    with Progress(
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        speed_estimate_period=_ESTIMATE_OVER_SECONDS,
    ) as progress:
        bar = progress.add_task("", total=total, completed=done)

        def show(attempt: Attempt) -> None:
            nonlocal done
            done += 1
            progress.advance(bar)
            side = f"{attempt.setup} " if len(evaluation.setups) > 1 else ""
            console.print(Text.assemble(f"{done}/{total} {side}", *_line(attempt)))

        yield show


def _line(attempt: Attempt) -> tuple[tuple[str, str], str]:
    marks = {True: ("✓", "green"), False: ("✗", "red"), None: ("·", "dim")}
    spent = f"{counted(attempt.steps, 'step')}, {attempt.seconds:.1f} s"
    detail = " ".join(attempt.detail.split())
    detail = detail if len(detail) <= _DETAIL_CHARS else detail[: _DETAIL_CHARS - 1] + "…"
    text = printable(f" {attempt.task} ({'fault' if attempt.is_fault else spent}) {detail}")
    return ("!", "yellow") if attempt.is_fault else marks[attempt.success], text.rstrip()


def print_report(report: Report, setups: Mapping[str, Setup]) -> None:
    sides = {"a": report.a} | ({"b": report.b} if report.b else {})
    comparison = report.comparison
    measures, metrics = (comparison.measures, comparison.metrics) if comparison else ({}, {})
    models = [getattr(setups[side].agent.model, "name", "") for side in sides]
    rows = [
        ["model", *models],
        ["tasks", *(_tasks(each) for each in sides.values())],
        ["success", *map(_success, sides.values()), *_change(measures.get("success"), ".1%")],
    ]
    if comparison:
        rows.insert(0, ["", "a", "b", "b - a", "p"])
        rows[2].append(f"{comparison.tasks} paired")
    for name in AMOUNTS:
        values = [getattr(each, name) for each in sides.values()]
        rows += _row(_LABELS.get(name, name), values, measures.get(name), _FORMATS.get(name, ".1f"))
    for name in dict.fromkeys(name for each in sides.values() for name in each.metrics):
        values = [each.metrics.get(name) for each in sides.values()]
        rows += _row(name, values, metrics.get(name), ".3f")
    widths = [max((len(row[i]) for row in rows if i < len(row)), default=0) for i in range(5)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    lines.append("Means for one task, with 95% intervals.")
    sys.stdout.write(printable("\n".join(lines)) + "\n")


def _tasks(summary: Summary) -> str:
    repeated = summary.attempts != summary.tasks
    return f"{summary.tasks} ({summary.attempts} attempts)" if repeated else str(summary.tasks)


def _success(summary: Summary) -> str:
    if summary.success is None:
        return "-"
    return f"{summary.success:.1%} ({summary.low:.1%} to {summary.high:.1%})"


def _row(
    label: str, values: list[float | None], change: Paired | None, form: str
) -> list[list[str]]:
    if all(value is None for value in values):
        return []
    cells = ("-" if value is None else format(value, form) for value in values)
    return [[label, *cells, *_change(change, form)]]


def _change(change: Paired | None, form: str) -> list[str]:
    if change is None:
        return []
    interval = f"{change.low:+{form}} to {change.high:+{form}}"
    bounds = "too few to bound" if math.isinf(change.low) else interval
    return [f"{change.difference:+{form}} ({bounds})", f"{change.p:.2g}"]
