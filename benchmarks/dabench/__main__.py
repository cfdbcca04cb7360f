"""InfiAgent-DABench on one model: Midstream, with and without its aids, beside two peers.

    python -m benchmarks.dabench DATA --arm midstream

DATA holds questions.jsonl, labels.jsonl and tables/. A run goes on from the rows that it finds.
"""

import argparse
import json
import time
from importlib.metadata import distributions
from pathlib import Path

from benchmarks.arms import read_lines
from benchmarks.dabench import peers
from benchmarks.dabench.cache import ReplyCache
from benchmarks.dabench.questions import questions, score
from benchmarks.dabench.report import report
from midstream import Agent, Limits
from midstream.evals.workspace import folder_with
from midstream.events import StatementEnded, StepEnded
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.runtime.aids.state import AIDS

STEPS, REPLY_TOKENS = 5, 600
ARMS = {"midstream": AIDS, "no-aids": (), **{f"no-{x}": set(AIDS) - {x} for x in AIDS}}
REACTIVE = {f"no-{x}" for x in AIDS} - {"no-preview", "no-shape"}
"""These aids act only after a fault, so they skip a question that was answered in one decode."""
COUNTS = {"midstream": 80, **dict.fromkeys(peers.DRIVERS, 30)}
ABLATED = 10


def ours(model, aids, task, cache, show):
    events, hits, asked = [], cache.hits, cache.asked
    with folder_with(task.files) as workspace:
        limits = Limits(steps=STEPS, reply_tokens=REPLY_TOKENS)
        agent = Agent(model, workspace=workspace, limits=limits, aids=aids)
        began = time.monotonic()
        result = agent.run(task.task, on_event=events.append)
        seconds = time.monotonic() - began
    if show:
        print(*(f"[{each.role}] {each.text}" for each in result.history), task.answer, sep="\n")
    ran = sum(isinstance(each, StatementEnded) and each.status == "done" for each in events)
    return {
        "answer": result.answer if result.status == "answered" else None,
        "ran_code": ran > 1,
        "steps": sum(isinstance(each, StepEnded) for each in events),
        "decodes": cache.asked - asked,
        "tokens": result.usage.output_tokens,
        "seconds": round(seconds, 1) if cache.hits == hits else None,
    }


def run(options, rows):
    done = {row["id"] for row in rows if row["arm"] == options.arm}
    if options.arm in REACTIVE:
        done |= {row["id"] for row in rows if row["arm"] == "midstream" and row.get("decodes") == 1}
    count = options.count or COUNTS.get(options.arm, ABLATED)
    todo = [x for x in questions(options.data, options.split)[:count] if x[0].id not in done]
    if options.arm in peers.DRIVERS:
        yield from peers.run(options, todo, STEPS, REPLY_TOKENS)
        return
    cache = ReplyCache(options.folder / "replies", reads=not options.timed)
    model = load_model(options.model)
    for task, level in todo:
        yield task, level, ours(model, ARMS[options.arm], task, cache, options.show)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--arm", choices=[*ARMS, *peers.DRIVERS], default="midstream")
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    parser.add_argument("--count", type=int, help="Questions. By default, as published.")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=Path, help="By default, the arm's published rows.")
    parser.add_argument("--folder", type=Path, default=Path(".venv/dabench"))
    parser.add_argument("--server", default="llama-server", help="ik_llama.cpp's, for a peer.")
    parser.add_argument("--timed", action="store_true", help="Read no cached reply.")
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    # Without them a run still ends, with a lower score and no word of why.
    if missing := set(peers.PACKAGES) - {each.name for each in distributions()}:
        parser.error(f"the questions need: pip install {' '.join(sorted(missing))}")
    # Times compare only within one machine, so the peers' file has its own rows for Midstream.
    published = "dabench_peers" if options.arm in peers.DRIVERS else "dabench"
    options.rows = options.rows or Path(f"benchmarks/rows/{published}.jsonl")
    options.rows.touch()
    rows = read_lines(options.rows)
    for task, level, found in run(options, rows):
        answer, ran_code = found.pop("answer"), found.pop("ran_code")
        row = {"id": task.id, "split": options.split, "level": level, "arm": options.arm}
        row |= score(answer, task.answer) | found
        row["made_up"] = not ran_code and bool(str(answer or "").strip())
        rows.append(row)
        print(row, flush=True)
        with options.rows.open("a") as file:
            print(json.dumps(row), file=file)
    report(rows)


main()
