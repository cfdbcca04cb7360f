"""Whether an agent gets cheaper with use: nothing, the nearest past run, or learned functions.

    python -m benchmarks.learning [--model NAME] [--split tune] [--count N] [--out DIR] [--show]

Two tasks of each family are solved by script, and the model then does the rest. The arms take
turns at each task. A task is done if the shop has just the change that it asked
for, and both memories are told that verdict. A run goes on from the rows that it finds.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path
from statistics import fmean

from benchmarks.learning import shop
from midstream import Agent, Limits
from midstream.evals.statistics import paired
from midstream.models import ScriptedModel, load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.search.index import Entry, Index

ARMS = ("nothing", "example", "learned")
LIMITS = Limits(steps=4, reply_tokens=160, output_chars=400)
TAUGHT = shop.TAUGHT_ROUNDS * len(shop.WORDINGS)
LATER = 36


def with_example(task, examples):
    """It goes before the task. After it, the model tends to copy the example's values."""
    nearest = Index(Entry(*each) for each in reversed(examples)).search(task, 1)
    shown = "".join(f"Task: {each.name}\n{each.signature}\n\n" for each in nearest)
    return f"{shown}Task: {task}" if shown else task


async def attempt(options, model, arm, task, change):
    kept = options.out / "examples.json"
    examples = json.loads(kept.read_text()) if kept.exists() else []
    agent = Agent(
        model,
        tools=shop.TOOLS,
        instructions=shop.INSTRUCTIONS,
        workspace=options.out / "workspace",
        limits=LIMITS,
        store=options.out / "log",
        learn=options.out / "learned" if arm == "learned" else False,
        approve=lambda _: True,
    )
    shop.changes.clear()
    began = time.monotonic()
    async with agent.conversation() as chat:
        text = with_example(task, examples) if arm == "example" else task
        events = [event async for event in chat.send(text)]
        await chat.mark(done := shop.changes == change)
    seconds, result = time.monotonic() - began, chat.result
    if arm == "example" and done:
        run = "\n".join(each.text for each in result.history[1:-1])
        kept.write_text(json.dumps([*examples, (task, "", run)]))
    notices = [each.text for each in events if each.type == "notice"]
    print(*[*notices, *(each.text for each in result.history)] * options.show, sep="\n")
    names = [path.stem for path in (options.out / "learned").glob("*.py")]
    code = "".join(each.source for each in events if each.type == "statement_queued")
    return {
        "done": done,
        "wrong_changes": len([each for each in shop.changes if each not in change]),
        "calls": sum(each.type == "step_ended" for each in events),
        "tokens": result.usage.output_tokens,
        "seconds": round(seconds, 1),
        "reused": any(f"{name}(" in code for name in names),
    }


async def run(options, rows):
    model, done = load_model(options.model), {(row["task"], row["arm"]) for row in rows}
    (options.out / "workspace").mkdir(parents=True, exist_ok=True)
    is_test = options.split == "test"
    tasks = [*shop.stream(seed=int(is_test), held_out=is_test)][: options.count]
    for number, (family, task, change, reply) in enumerate(tasks):
        for arm in (each for each in options.arms if (number, each) not in done):
            if arm == "nothing" and number < LATER:  # It is slow, and learns nothing meanwhile.
                continue
            solver = ScriptedModel(reply) if reply else model
            row = {"task": number, "family": family, "arm": arm}
            rows.append(row | await attempt(options, solver, arm, task, change))
            print(rows[-1], flush=True)
            with options.rows.open("a") as file:
                print(json.dumps(rows[-1]), file=file)


def report(rows):
    for measure in "done", "wrong_changes", "calls", "tokens", "seconds", "reused":
        values = {arm: [row[measure] for row in rows if row["arm"] == arm] for arm in ARMS}
        print(measure, *(f"{arm} {fmean(each):.2f}" for arm, each in values.items() if each))
        ours = values.pop("learned")
        for arm in (arm for arm, each in values.items() if ours and len(each) == len(ours)):
            gap = paired(values[arm], ours)
            interval = f"({gap.low:+.2f} to {gap.high:+.2f}), p = {gap.p:.3f}"
            print(f"    learned - {arm}: {gap.difference:+.2f} {interval}")


def chart(rows, path):
    import matplotlib.pyplot as plt

    size = len(shop.WORDINGS)
    figure, panels = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
    titles = {"calls": "Model calls a task", "seconds": "Seconds a task", "done": "Share done"}
    for axes, (measure, title) in zip(panels, titles.items(), strict=True):
        for arm in ARMS:
            own = [row for row in rows if row["arm"] == arm]
            values = [row[measure] for row in own]
            ends = range(size, len(values) + 1, size)
            means = [fmean(values[end - size : end]) for end in ends]
            axes.plot([own[end - 1]["task"] + 1 for end in ends], means, "o-", label=arm)
        axes.set(title=title, xlabel="Tasks seen", ylim=(0, None))
    panels[2].legend(loc="lower left")
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    parser.add_argument("--count", type=int, default=66)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--out", type=Path, default=Path(".venv/learning"))
    parser.add_argument("--rows", type=Path, default=Path("benchmarks/rows/learning.jsonl"))
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    options.rows.touch()
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    asyncio.run(run(options, rows))
    others = [row for row in rows if row["family"] not in shop.WORDINGS]
    live = [row for row in rows if row["task"] >= TAUGHT and row not in others]
    later = [row for row in live if row["task"] >= LATER]
    for title, part in ("All live tasks", live), ("The later", later), ("Near misses", others):
        print(title)
        report(part)
    chart(live, options.out / "learning.png")


main()
