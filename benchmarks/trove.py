"""TroVE against the same number of plain samples, chosen by the same vote.

Run as `python -m benchmarks.trove PATH --model NAME --out FOLDER`, where PATH is data/math of
github.com/zorazrw/trove (CC BY-SA 4.0; Wang, Fried and Neubig, from MATH by Hendrycks et al.).

The tasks are the short prealgebra, algebra and number theory problems of levels 1 and 2, with no
diagram, in a seeded order. The first few are set aside for trying prompts. Each candidate is one
reply. The plain arm reuses TroVE's own skip samples and draws as many more as the other two modes
took. Re-solving after a trim costs TroVE further samples, so its first answers are scored too.
"""

import argparse
import asyncio
import json
import random
import zlib
from collections import Counter
from contextlib import aclosing
from pathlib import Path
from statistics import fmean

from midstream import Agent, Limits
from midstream.evals.answers import matches
from midstream.evals.statistics import paired, wilson
from midstream.evals.tasks import Task
from midstream.learn.candidates import Candidate, vote
from midstream.learn.trove import Trimmed, Trove
from midstream.messages import Usage
from midstream.models.loading import load_model

SUBJECTS = ("prealgebra", "algebra", "number_theory")
SET_ASIDE = 13
LONGEST = 160


def easy_tasks(folder):
    rows = [
        (f"{subject}:{number}", json.loads(line))
        for subject in SUBJECTS
        for number, line in enumerate((folder / f"{subject}.jsonl").read_text().splitlines(), 1)
    ]
    tasks = [
        Task(id, row["question"], answer=row["answer"])
        for id, row in rows
        if row["level"] in ("Level 1", "Level 2") and len(row["question"]) <= LONGEST
    ]
    random.Random(0).shuffle(tasks)
    return tasks


def described(candidates, task):
    return [
        {
            "mode": each.mode,
            "ran": each.answer is not None,
            "right": matches(each.answer, task.answer),
            "tokens": each.usage.output_tokens,
            "imported": each.imported,
            "program": each.program,
        }
        for each in candidates
    ]


async def run(options):
    start = 0 if options.set_aside else SET_ASIDE
    tasks = easy_tasks(options.path)[start : start + options.n]
    agent = Agent(
        Seeded(options.model),
        toolbox=options.out / "toolbox",
        limits=Limits(steps=1, reply_tokens=options.reply_tokens, timeout=10),
    )
    trove = Trove(agent, print, samples=options.samples, trim_every=options.trim_every, workers=3)
    by_id = {task.id: task for task in tasks}

    def save(**row):
        with (options.out / "results.jsonl").open("a") as file:
            print(json.dumps(row), file=file)

    async def plain_arm():
        rows = saved(options.out)
        done = {row["id"] for row in rows if row["arm"] == "plain"}
        for row in rows:
            if row["arm"] == "trove" and row["id"] not in done:
                task = by_id[row["id"]]
                more = await trove.candidates(task, ["skip"] * 2 * options.samples)
                shared = [Candidate("skip", Usage(0, n), a, p, d) for n, a, p, d in row["skips"]]
                chosen = vote([*shared, *more])
                right = bool(chosen) and matches(chosen[0].answer, task.answer)
                save(arm="plain", id=task.id, right=right, all=described(shared + more, task))
                print(task.id, "trove", row["right"], "plain", right, flush=True)

    await plain_arm()
    async for event in trove.run(tasks):
        size = len(trove.ledger.functions)
        if isinstance(event, Trimmed):
            save(arm="trim", dropped=event.dropped, size=size)
            continue
        skips = [each for each in event.candidates if each.mode == "skip"]
        save(
            arm="again" if event.again else "trove",
            id=event.task.id,
            right=matches(event.solved.answer, event.task.answer),
            solved=vars(event.solved),
            size=size,
            all=described(event.candidates, event.task),
            skips=[(c.usage.output_tokens, c.answer, c.program, c.depth) for c in skips],
        )
        await plain_arm()


class Seeded:
    """Gives each request a seed, from its words and how often they have been sent."""

    def __init__(self, name):
        self.name, self._sent = name, Counter()

    async def stream(self, request):
        words = request.messages[-1].text
        self._sent[words] += 1
        seed = zlib.crc32(f"{self._sent[words]} {words}".encode()) >> 1
        model = load_model(self.name, temperature=0.6, top_p=0.95, seed=seed)
        async with aclosing(model), aclosing(model.stream(request)) as deltas:
            async for delta in deltas:
                yield delta


def saved(out):
    path = out / "results.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def report(out):
    rows = saved(out)
    plain, first, again = (
        {row["id"]: row for row in rows if row["arm"] == arm} for arm in ("plain", "trove", "again")
    )
    print(f"n = {(n := len(plain))} tasks")
    if not n:
        return
    base = [row["right"] for row in plain.values()]
    for name, arm in {"plain": plain, "TroVE": first, "TroVE, re-solved": first | again}.items():
        right = [arm[id]["right"] for id in plain]
        line = "{}: {}/{} right ({:.0%} to {:.0%})".format(
            name, sum(right), n, *wilson(sum(right), n)
        )
        if arm is not plain:
            gap = paired(base, right)
            line += f"; {gap.difference:+.1%} ({gap.low:+.1%} to {gap.high:+.1%}), p = {gap.p:.2f}"
        print(line)
    for name, arm in {"plain": plain, "TroVE": first}.items():
        tried = [each for id in plain for each in arm[id]["all"]]
        print(f"{name}: {len(tried)} samples, {sum(c['tokens'] for c in tried):,} output tokens")
        for mode in dict.fromkeys(each["mode"] for each in tried):
            ran, right = (
                fmean(c[key] for c in tried if c["mode"] == mode) for key in ("ran", "right")
            )
            print(f"  {mode}: {ran:.0%} ran, {right:.0%} right")
    winners = [first[id]["solved"] for id in plain]
    print("winning modes:", dict(Counter(each["mode"] for each in winners)))
    print(
        f"functions: {sum(len(each['created']) for each in winners)} created, "
        f"{sum(len(row['dropped']) for row in rows if row['arm'] == 'trim')} trimmed, "
        f"{[row['size'] for row in rows if 'size' in row][-1]} kept; {len(again)} tasks re-solved"
    )
    calling = sum(bool(c["imported"]) for id in plain for c in first[id]["all"])
    print(
        f"reuse: {calling} import samples called an earlier task's function, "
        f"and {sum(bool(each['imported']) for each in winners)} of them won"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--model", default="ollama:smollm2:1.7b")
    parser.add_argument("--n", type=int, default=32)
    parser.add_argument("--samples", type=int, default=1, help="in each mode")
    parser.add_argument("--trim-every", type=int, default=24)
    parser.add_argument("--reply-tokens", type=int, default=150)
    parser.add_argument("--set-aside", action="store_true", help="start with the set-aside tasks")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--report", action="store_true")
    options = parser.parse_args()
    if not options.report:
        options.out.mkdir(parents=True, exist_ok=True)
        asyncio.run(run(options))
    report(options.out)


if __name__ == "__main__":
    main()
