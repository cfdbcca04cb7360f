"""Runs TroVE over a file of tasks, and shows how the toolbox changes."""

import asyncio
import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

from midstream.apps.config import with_config
from midstream.apps.learn_wording import resumable
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import agent_of, say_if_default_model
from midstream.apps.stdio import warn
from midstream.apps.wording import answer_text, usage_text
from midstream.evals.answers import matches
from midstream.evals.tasks import Task, read_tasks
from midstream.learn.scratch import key_of
from midstream.learn.trove import Trimmed, Trove, Voted
from midstream.messages import Usage
from midstream.models.default import default_name
from midstream.util.plural import counted

_STEPS = 4
_GREEDY = ("ollama:", "local:")
"""Unless told otherwise, these would give the same sample every time."""
_SAMPLING = ["temperature=0.6", "top_p=0.95"]


def learn_trove(
    flags: Settings, path: Path, samples: int, trim_every: int, workers: int, *, as_json: bool
) -> None:
    settings, roles = with_config(flags)
    say_if_default_model(settings, warn)
    name = settings.model or default_name()
    sampling = _SAMPLING if name.lower().startswith(_GREEDY) else []
    settings = replace(
        settings,
        setting=[*sampling, *(settings.setting or ())],
        max_steps=_STEPS if settings.max_steps is None else settings.max_steps,
    )
    tasks = read_tasks(path)
    agent = agent_of(settings, roles)
    trove = Trove(agent, warn, samples=samples, trim_every=trim_every, workers=workers)
    with resumable(), redirect_stdout(sys.stderr):  # What a tool prints is not the report.
        asyncio.run(_follow(trove, tasks))
    solved = [(task, trove.ledger.solved[key_of(task)]) for task in tasks]
    if as_json:
        for task, winner in solved:
            print(json.dumps({"id": task.id, **vars(winner)}))
        return
    uses = sorted(trove.ledger.uses.items(), key=lambda pair: -pair[1])
    print(f"TroVE has {counted(len(uses), 'function')} in {printable(str(agent.toolbox))}.")
    for function, count in uses:
        print(f"  {function}: {counted(count, 'use')}")
    answered = sum(winner.mode is not None for _, winner in solved)
    reused = sum(bool(winner.imported) for _, winner in solved)
    print(f"Answered {answered:,} of {counted(len(tasks), 'task')}, {reused:,} by reuse.")
    if marks := [matches(w.answer, task.answer) for task, w in solved if task.answer is not None]:
        print(f"{sum(marks):,} of {len(marks):,} match the expected answer.")


async def _follow(trove: Trove, tasks: Sequence[Task]) -> None:
    keys, usage = {key_of(task) for task in tasks}, Usage()
    async for event in trove.run(tasks):
        if isinstance(event, Trimmed):
            dropped = ", ".join(event.dropped) or "none"
            print(f"Dropped the functions with under {event.threshold:.2f} uses: {dropped}")
            continue
        usage = sum((each.usage for each in event.candidates), usage)
        done = len(keys & trove.ledger.solved.keys())
        print(printable(f"[{done}/{len(keys)}] {_outcome(event)}"), flush=True)
    print(f"Used {usage_text(usage)}.")


def _outcome(event: Voted) -> str:
    solved, about = event.solved, event.task.id + ", again" * event.again
    if solved.mode is None:
        return f"{about}: no candidate ran to an answer"
    answer = " ".join(answer_text(solved.answer).split())[:60]
    changes = [f", added {name}" for name in solved.created]
    changes += [f", used {name}" for name in solved.imported]
    agreed = f"{solved.votes} of {len(event.candidates)} agree"
    return f"{about}: {answer} ({agreed}; {solved.mode} won{''.join(changes)})"
