"""Whether the workflows that a task retrieves predict its next call better than a bigram does.

Run as `python -m benchmarks.next_call PATH`, with PATH as for `benchmarks.mining`.

Workflows are induced by rule from the runs of one half of the task ids that have the true reward.
Each tool call in the other half's successful runs is then predicted from those before it, and the
halves change places. The bigram is counted on the same runs. The workflows vote with what follows
the longest match of the latest calls, and the bigram stands in where they have none.
"""

import argparse
import asyncio
import json
import re
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean

from benchmarks.arms import rows_flag, write_lines
from midstream import Agent
from midstream.evals.statistics import paired
from midstream.learn.message_logs import read_episodes
from midstream.learn.workflows import Memory
from midstream.search.skills import Skills


def calls_in(code):
    return ["start", *re.findall(r"^(\w+)\(", code, re.MULTILINE)]


def calls_of(episode):
    return calls_in("\n".join(action.code for action in episode.actions if action.ran))


def following(sequences, before, longest):
    for length in range(min(longest, len(before)), 0, -1):
        if votes := Counter(
            each[at]
            for each in sequences
            for at in range(length, len(each))
            if each[at - length : at] == before[-length:]
        ):
            return votes.most_common(1)[0][0]
    return None


async def induce(episodes, folder):
    memory = Memory(Agent(skills=folder), print, "reward")
    async for proposal in memory.propose(episodes):
        memory.keep(proposal)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    rows_flag(parser, "next_call", Path)
    options = parser.parse_args()
    path = options.path / "gpt-4o-airline.json" if options.path.is_dir() else options.path
    ids = [record["task_id"] for record in json.loads(path.read_bytes())]
    runs = [(id, run) for id, run in zip(ids, read_episodes(path), strict=True) if run.reward]
    hits = defaultdict(lambda: defaultdict(list))
    for half in (0, 1):
        training = [run for id, run in runs if id % 2 == half]
        seen = [calls_of(run) for run in training]
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(induce(training, folder))
            skills = Skills(Path(folder), print)
            print(f"{len(training)} successful runs gave {len(list(skills))} workflows")
            for id, run in (each for each in runs if each[0] % 2 != half):
                retrieved = [calls_in(part) for part in skills.brief(run.task).split("\n## ")]
                calls = calls_of(run)
                for at in range(1, len(calls)):
                    bigram = following(seen, calls[:at], 1)
                    hits["bigram"][id].append(bigram == calls[at])
                    guess = following(retrieved, calls[:at], at) or bigram
                    hits["workflows"][id].append(guess == calls[at])
    write_lines(options.rows, ({"arm": arm, "outcomes": each} for arm, each in hits.items()))
    for name, by_task in hits.items():
        every = [hit for each in by_task.values() for hit in each]
        print(f"{name}: {sum(every)} of {len(every)} calls ({fmean(every):.1%})")
    means = [[fmean(each) for each in by_task.values()] for by_task in hits.values()]
    gap = paired(*means)
    print(
        f"Paired over {len(means[0])} task ids: {gap.difference:+.1%} "
        f"({gap.low:+.1%} to {gap.high:+.1%}), p = {gap.p:.2f}"
    )


if __name__ == "__main__":
    main()
