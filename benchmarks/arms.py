"""What the methods' experiments share: flags, rows that a run goes on from, and paired reports."""

import argparse
import json
from pathlib import Path
from statistics import fmean

from midstream.evals.statistics import paired, wilson


def rows_flag(parser, name, type=None):
    parser.add_argument("--rows", type=type or Rows, default=f"benchmarks/rows/{name}.jsonl")


def shared_flags(name, description, model):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model)
    rows_flag(parser, name)
    parser.add_argument("--out", type=Path, default=f".venv/{name}", help="for what is learned")
    parser.add_argument("--show", action="store_true", help="print each conversation")
    return parser


def episode_flags(parser, count, first):
    parser.add_argument("--episodes", type=int, default=count)
    parser.add_argument("--first", type=int, default=first, help="the first of their seeds")


def answered(agent, task, show):
    """The agent's answer, or None if it gave none, and what the task cost."""
    events = []
    result = agent.run(task, on_event=events.append)
    if result.status == "failed":
        raise SystemExit(result.detail)
    print(*(each.text for each in result.history * show), sep="\n")
    return result.answer if result.status == "answered" else None, {
        "steps": sum(event.type == "step_ended" for event in events),
        "input_tokens": result.usage.input_tokens,
        "output_tokens": result.usage.output_tokens,
    }


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row, separators=(',', ':'))}\n" for row in rows))


class Rows(list):
    """The outcomes in a file: one for each arm and item, with no text from the data."""

    def __init__(self, path):
        self._path = Path(path)
        super().__init__(read_lines(self._path) if self._path.exists() else [])

    def of(self, arm):
        return {row["id"]: row for row in self if row["arm"] == arm}

    def add(self, arm, id, **outcome):
        self.append({"arm": arm, "id": id, **outcome})
        with self._path.open("a") as file:
            print(line := json.dumps(self[-1]), file=file)
        print(line, flush=True)

    def compare(self, arms, *amounts, **only):
        """Print each arm's share `right` and mean amounts, on the items that all of them have.

        `only` keeps the items whose rows have those values.
        """
        found = {arm: self.of(arm) for arm in arms if self.of(arm)}
        ids = [id for id, row in self.of(arms[0]).items() if only.items() <= row.items()]
        ids = [id for id in ids if all(id in each for each in found.values())]
        if not ids:
            return

        def column(arm, key):
            return [found[arm][id][key] for id in ids]

        for number, arm in enumerate(found):
            means = "".join(f", {key} {fmean(column(arm, key)):.2f}" for key in amounts)
            print(f"{arm}: {share(sum(column(arm, 'right')), len(ids))}{means}")
            for other in [*found][:number]:
                gap = paired(column(other, "right"), column(arm, "right"))
                interval = f"({gap.low:+.0%} to {gap.high:+.0%}), p = {gap.p:.3f}"
                print(f"    against {other}: {gap.difference:+.0%} {interval}")


def share(count, n):
    low, high = wilson(count, n)
    return f"{count} of {n} ({low:.0%} to {high:.0%})"
