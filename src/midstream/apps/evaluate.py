"""Runs `midstream eval`: from flags to set-ups and tasks, and from attempts to a report."""

import asyncio
import json
import os
import re
import shlex
import sys
import time
from contextlib import ExitStack, redirect_stdout
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from midstream.apps.config import Role, anchored, with_config
from midstream.apps.evaluate_view import attempts_shown, print_report
from midstream.apps.settings import Settings
from midstream.apps.setup import agent_of, env_options, say_if_default_model
from midstream.apps.stdio import INTERRUPTED, warn
from midstream.envs import kinds
from midstream.errors import MidstreamError
from midstream.evals.cluster import ray_cluster
from midstream.evals.evaluation import Evaluation
from midstream.evals.setups import Setup
from midstream.evals.tasks import Task, read_tasks
from midstream.models.default import default_name
from midstream.util.home import home

_SEEDS = 10
_BY_KEY = ("setting", "env_option")


def plan(
    flags: Settings, path: Path | None, against: Path | None, limit: int | None, repeats: int
) -> Evaluation:
    settings, roles = with_config(flags)
    say_if_default_model(settings, warn)
    settings = replace(settings, model=settings.model or default_name())
    sides = {"a": (settings, roles)}
    if against:
        other, other_roles = with_config(Settings(config=against))
        if other.env and other.env != settings.env and not path:
            raise MidstreamError("Both set-ups play the same episodes. Name them with --env alone.")
        sides["b"] = _laid_over(settings, other), roles | other_roles
    tasks = read_tasks(path) if path else _episodes(settings, limit or _SEEDS)
    named = any(task.env for task in tasks)
    setups = {side: _setup(*each, tasks_name_envs=named) for side, each in sides.items()}
    return Evaluation(setups, tasks[:limit], repeats)


def measure(
    evaluation: Evaluation,
    out: Path | None,
    workers: int | None,
    ray: str | None,
    *,
    as_json: bool,
    quiet: bool,
) -> int:
    """Returns the exit status."""
    folder = out or home() / "evals" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    resume = "the same command" if out else f"it with --out {shlex.quote(str(folder))}"
    status = 0
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # what a tool prints is not the report
        stack.enter_context(evaluation.kept_in(folder))
        total, left = len(evaluation.planned), len(evaluation.remaining())
        if not quiet:
            warn(f"{left} of {total} attempts to make. Results go to {folder}")
        perform = None
        try:
            if ray and left:
                cluster = stack.enter_context(ray_cluster(ray, evaluation.setups, workers))
                perform, workers = cluster.perform, workers or cluster.cpus
            with attempts_shown(evaluation, quiet=quiet) as show:
                asyncio.run(evaluation.run(workers or 1, show, perform))
        except KeyboardInterrupt:
            status = INTERRUPTED
    report = evaluation.report()
    if as_json:
        print(json.dumps(report.to_dict()))
    else:
        print_report(report, evaluation.setups)
    if faults := [each for each in report.attempts if each.is_fault]:
        warn(f"Faults, which count for neither side: {len(faults)}. The last: {faults[-1].detail}")
    if report.missing:
        warn(f"{report.missing} of {total} attempts are still to make. To go on, run {resume}")
    return status or int(report.missing > 0)


def _laid_over(base: Settings, other: Settings) -> Settings:
    """A key replaces the flag, but `setting` and `env_option` do so name by name."""
    if other.model and _provider(other) != _provider(base):
        base = replace(base, base_url=None, setting=None)  # Its key must not go to that server.
    said = {f.name: value for f in fields(other) if (value := getattr(other, f.name)) is not None}
    for name in said.keys() & _BY_KEY:
        said[name] = [*(getattr(base, name) or ()), *said[name]]
    return replace(base, **said)


def _provider(settings: Settings) -> str:
    return (settings.model or "").partition(":")[0].strip().lower()


def _episodes(settings: Settings, seeds: int) -> list[Task]:
    if not settings.env:
        raise MidstreamError("Name a tasks file, or an environment with --env KIND:TARGET.")
    names = kinds.episodes(kinds.anchored(settings.env, Path.cwd()))
    if names is None:
        return [Task(f"seed {seed}", seed=seed) for seed in range(seeds)]
    # An id leaves out the file or folder that all of them share.
    cuts = [mark.end() for name in names[:1] for mark in re.finditer("[#/:]", name)]
    cut = max((n for n in cuts if all(name[:n] == names[0][:n] for name in names)), default=0)
    return [Task(name[cut:], env=name) for name in names]


def _setup(settings: Settings, roles: dict[str, Role], *, tasks_name_envs: bool) -> Setup:
    if settings.resume or settings.continue_:
        raise MidstreamError("To go on with an evaluation, name its results folder with --out.")
    if settings.workspace:
        raise MidstreamError(
            "Each task gets a fresh workspace. To fill it, give the task 'files' or a 'workspace'."
        )
    if settings.unconfined:
        warn("With --unconfined, the agent's code can read the answers and change the results.")
    options = env_options(settings)
    if tasks_name_envs and not settings.env:
        settings = replace(settings, env_option=None)
    sources = [*(settings.tools or ()), *(settings.mcp or ())]
    settings = anchored(settings, Path.cwd())  # A Ray worker starts in another folder.
    return Setup(partial(agent_of, settings, roles), options, sources)
