"""Learns workflows: from past runs, with a review, or while solving a stream of tasks."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from midstream.agent import Agent
from midstream.apps.config import with_config
from midstream.apps.learn_wording import confirm, resumable
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import agent_of, env_options, say_if_default_model
from midstream.apps.stdio import warn
from midstream.errors import MidstreamError
from midstream.evals.setups import Setup
from midstream.evals.tasks import Task, read_tasks
from midstream.learn.episodes import Episode, logged_episodes
from midstream.learn.message_logs import read_episodes
from midstream.learn.online import Online
from midstream.learn.workflows import Induce, Judge, Memory, Proposal
from midstream.store.log import Log
from midstream.util.plural import counted

_HOW_TO_JUDGE = "Mark runs with `midstream log mark ID good`, or pass --judge model."
_VERDICTS = {True: "a success", False: "a failure", None: "neither way"}
_JUDGES = {"model": "the model", "reward": "the true reward"}


def learn_offline(
    flags: Settings, files: Sequence[Path], judge: Judge, induce: Induce, *, yes: bool
) -> None:
    settings, roles = with_config(flags)
    if "model" in (judge, induce):
        say_if_default_model(settings, warn)
        agent = agent_of(settings, roles, writes_skills=True)
    else:
        agent = Agent(skills=settings.skills, workspace=settings.workspace)
    memory = Memory(agent, warn, judge, induce)
    if yes and not agent.skills:
        raise MidstreamError("Say where to keep the workflows, with --skills DIR.")
    if files:
        episodes = [each for path in dict.fromkeys(files) for each in read_episodes(path)]
    else:
        oldest_first = reversed(Log(settings.store).conversations(under=settings.workspace))
        episodes = [
            each for past in oldest_first for each in logged_episodes(past.id, settings.store)
        ]
    with asyncio.Runner() as runner:
        successes = runner.run(_successes(memory, episodes))
        proposals, shown = memory.propose(successes), 0

        async def following() -> Proposal | None:
            return await anext(proposals, None)

        while proposal := runner.run(following()):  # Outside the loop, Ctrl-C ends a question.
            skill, shown = proposal.skill, shown + 1
            where = f", in {skill.scope}" if skill.scope else ""
            runs = f"{counted(proposal.support, 'run')}{where}"
            print(printable(f"\n{skill.description}\n{skill.body}"))
            print(printable(f"From {runs}, judged by {skill.origin['judged-by']}."))
            if agent.skills and (yes or confirm(f"Add {skill.name} to {agent.skills}?")):
                print(printable(f"Wrote {memory.keep(proposal)}"))
    if shown and not agent.skills:
        print("\nNothing was written. To keep workflows, pass --skills DIR.")
    elif successes and not shown:
        print("The model wrote no new workflow of two or more steps, each with its reason.")


async def _successes(memory: Memory, episodes: Sequence[Episode]) -> list[Episode]:
    new = memory.worth_judging(episodes)
    print(f"Read {counted(len(episodes), 'run')}, of which {len(new):,} could teach something new.")
    verdicts = []
    for number, episode in enumerate(new, 1):
        verdicts.append(await memory.succeeded(episode))
        if memory.judge == "model" and episode.mark is None:
            warn(f"The model judged run {number:,} of {len(new):,} {_VERDICTS[verdicts[-1]]}.")
    if tally := Counter(verdicts):
        print(f"Succeeded: {tally[True]:,}. Failed: {tally[False]:,}. Not known: {tally[None]:,}.")
    if tally[None] and memory.judge != "model":
        print(_HOW_TO_JUDGE)
    return [each for each, verdict in zip(new, verdicts, strict=True) if verdict]


def learn_online(flags: Settings, path: Path, judge: Judge, induce: Induce) -> None:
    if judge == "person":
        raise MidstreamError("Nobody marks a stream's runs. Use --judge model or --judge reward.")
    settings, roles = with_config(flags)
    say_if_default_model(settings, warn)
    tasks, options = read_tasks(path), env_options(settings)
    if not settings.env:  # The options are then for the environments that tasks name.
        settings = replace(settings, env_option=None)
    agent = agent_of(settings, roles, writes_skills=True)
    for task in tasks if judge == "reward" else ():
        if task.answer is None and not (task.checker or task.env or agent.env):
            raise MidstreamError(f"The task {task.id} has no true reward. Use --judge model.")
    online = Online(Memory(agent, warn, judge, induce), Setup(lambda: agent, options))
    with resumable():
        asyncio.run(_stream(online, tasks, _JUDGES[judge]))


async def _stream(online: Online, tasks: Sequence[Task], judge: str) -> None:
    left = len(online.left(tasks))
    print(f"{left:,} of {counted(len(tasks), 'task')} to do, judged by {judge}.", flush=True)
    number, written, scores = 0, 0, []
    async for learned in online.run(tasks):
        number, written = number + 1, written + len(learned.written)
        lines = [f"[{number}/{left}] {learned.attempt.task}: judged {_VERDICTS[learned.verdict]}"]
        lines += [f"  Wrote {file}" for file in learned.written]
        print(printable("\n".join(lines)), flush=True)
        if learned.attempt.success is not None:
            scores.append((learned.attempt.success, bool(learned.verdict)))
    print(f"Learned {counted(written, 'workflow')}.")
    if scores:
        right, agreed = sum(true for true, _ in scores), sum(a == b for a, b in scores)
        audit = f" The judge agreed on {agreed:,}." if judge == _JUDGES["model"] else ""
        print(f"By the true reward, {right:,} of {len(scores):,} succeeded.{audit}")


async def learn_from(memory: Memory, episode: Episode) -> str:
    """Judge one run and keep what it teaches. Returns what to tell the person."""
    if not memory.worth_judging([episode]):
        return "Nothing was learned: a workflow needs two or more steps, and must be new."
    if not await memory.succeeded(episode):
        return "Nothing was learned, as the run was not judged a success."
    return "\n".join(f"Learned {file}" for file in await memory.learn(episode))
