"""What the methods' experiments share: flags, rows that a run goes on from, and paired reports."""

import argparse
import json
from pathlib import Path
from statistics import fmean

from midstream.evals.statistics import paired, wilson


def shared_flags(name, description, model):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=model)
    parser.add_argument("--rows", type=Rows, default=f"benchmarks/rows/{name}.jsonl")
    parser.add_argument("--out", type=Path, default=f".venv/{name}", help="for what is learned")
    parser.add_argument("--show", action="store_true", help="print each conversation")
    return parser


def episode_flags(parser, count, first):
    parser.add_argument("--episodes", type=int, default=count)
    parser.add_argument("--first", type=int, default=first, help="the first of their seeds")


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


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

    def compare(self, arms, *amounts):
        """Print each arm's share `right` and mean amounts, on the items that all of them have."""
        found = {arm: self.of(arm) for arm in arms if self.of(arm)}
        ids = [id for id in self.of(arms[0]) if all(id in each for each in found.values())]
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
