"""Runs an exploration for a shell, and words its report."""

import asyncio
import json
import sys
from dataclasses import asdict, replace
from typing import Any

from midstream.apps.config import with_config
from midstream.apps.one_task import terminal_approver
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import agent_of, env_of, say_if_default_model
from midstream.errors import MidstreamError
from midstream.explore import Report, explore

_UNUSED = ("tools", "mcp", "toolbox", "docs", "plan", "policies", "kernel", "workspace", "resume")
"""A config file may have these, for other commands."""
_AGENT_OPTIONS = ("model", "instructions", "protocol", "sandbox", "limits", "code", "ask")


def run_exploration(flags: Settings, *, as_json: bool, quiet: bool, **plan: Any) -> None:
    if unused := [name for name in _UNUSED if getattr(flags, name)]:
        raise MidstreamError(f"Exploring acts only on its environment. Leave out --{unused[0]}.")
    settings, _ = with_config(flags)
    if (make := env_of(settings)) is None:
        raise MidstreamError("Name what to explore, as in --env browser:http://localhost:8000.")
    bare: dict[str, Any] = dict.fromkeys(_UNUSED)
    agent = agent_of(replace(settings, **bare), {}, writes_skills=True)
    asks = sys.stdin.isatty()

    def progress(line: str) -> None:
        if not quiet:
            print(printable(line), file=sys.stderr, flush=True)

    if plan["rounds"] and settings.skills:
        say_if_default_model(settings, progress)
    if agent.ask and not asks:
        progress("There is no terminal to ask at, so the actions of --ask are not tried.")
    work = explore(
        make(),
        settings.skills,
        target=" ".join([settings.env or "", *sorted(settings.env_option or ())]),
        approve=terminal_approver() if asks else None,
        progress=progress,
        **{name: getattr(agent, name) for name in _AGENT_OPTIONS},
        **plan,
    )
    try:
        report = asyncio.run(work)
    except KeyboardInterrupt:
        if settings.skills:
            print("Stopped. The same command goes on from here.", file=sys.stderr)
        raise
    print(json.dumps(asdict(report)) if as_json else printable(_text(report, plan["rounds"])))


def _text(report: Report, rounds: int) -> str:
    lines = [
        f"Walks: {report.episodes}. Actions: {report.actions}. Distinct states: {report.states}."
    ]
    if rounds:
        lines.append(
            f"Skills kept: {len(report.kept)}. Duplicates: {report.duplicates}."
            f" Given up: {report.dropped}. Round trips: {report.rounds}."
        )
    if rounds and report.kept:
        lines.append(
            f"Steps in a skill: {report.mean_steps:.1f}, against"
            f" {report.actions / report.episodes:.1f} in a walk. Distinct steps:"
            f" {report.distinct_steps}. Distinct word pairs: {report.distinct_bigrams:.0%}."
        )
        lines += [f"  {instruction}" for instruction in report.kept]
    return "\n".join(lines)
