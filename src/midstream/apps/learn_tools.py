"""Mines runs, shows each function that its replay proves, and keeps those that are accepted."""

import asyncio
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from midstream.agent import Agent
from midstream.apps.config import with_config
from midstream.apps.learn_wording import confirm
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import limits_of, sandbox_of
from midstream.apps.stdio import warn
from midstream.apps.tools_file import load_tools
from midstream.errors import MidstreamError
from midstream.learn.message_logs import read_runs
from midstream.learn.mining import BROKEN, NOT_FUNCTIONS, mine
from midstream.learn.replay import Tally, replay, tool_steps
from midstream.learn.runs import Run, from_events
from midstream.learn.source import READING, write
from midstream.learn.tape import Recording
from midstream.limits import Limits
from midstream.runtime.settings import walk_agents
from midstream.store.log import Log
from midstream.tools.mcp_server import McpServer
from midstream.tools.tool import Tool
from midstream.tools.toolbox import parse_file, read_toolbox
from midstream.util.folder import Folder
from midstream.util.names import identifier
from midstream.util.plural import counted

_LISTED = 30


def learn_tools(
    flags: Settings,
    files: Sequence[Path],
    read_only: Sequence[str],
    support: int,
    *,
    hide: bool,
    yes: bool,
) -> None:
    settings, _ = with_config(flags)
    if yes and not settings.toolbox:
        raise MidstreamError("Say where to keep the functions, with --toolbox DIR.")
    shelf = _Shelf(settings.toolbox, settings.workspace or Path.cwd()) if settings.toolbox else None
    runs, reads = _recorded(files, settings)
    called = Counter(call.tool for run in runs for call in run.calls)
    declared = asyncio.run(_declared(settings))
    recording = Recording(runs, _reads(called, reads, declared, read_only, settings.ask or ()))
    print(f"Read {counted(len(runs), 'run')}, with {counted(called.total(), 'tool call')}.")
    unknown = sorted(called.keys() - {*recording.reads, *declared, *NOT_FUNCTIONS})
    if files and unknown:
        print(_assumption(unknown))

    functions = write(mine(recording, support), recording.reads, {*called, *declared})
    limits = limits_of(settings, Limits())
    tallies = asyncio.run(replay(functions, recording, sandbox_of(settings), limits))
    proved = [each for each in tallies if _is_proved(each) and each.support >= support]
    if not runs:
        print("Our log has no tool calls yet. To mine another, pass --from FILE.")
    elif not proved:
        print(f"No call followed from another by a rule, {support} times or more.")
    steps = tool_steps(runs)
    for tally in proved:
        name = tally.function.name
        if shelf and shelf.holds(name):
            print(f"\n{name} is in the toolbox already.")
            continue
        text = _file(tally, called if hide else Counter())
        print(f"\n{printable(text)}\n{_evidence(tally, steps)}")
        if shelf and (yes or confirm(f"Add {name} to {shelf.folder}?")):
            print(f"Wrote {printable(str(shelf.add(name, text)))}")
    if proved and not shelf:
        print("\nNothing was written. To keep functions, pass --toolbox DIR.")


class _Shelf:
    """The toolbox. What is in it is the person's, and is never overwritten."""

    def __init__(self, folder: Path, workspace: Path) -> None:
        self.folder, self._workspace = folder.expanduser(), workspace
        present = read_toolbox(self.folder, workspace) if self.folder.exists() else []
        self._names = {function.name for function in present}

    def holds(self, name: str) -> bool:
        return name in self._names or (self.folder / f"{name}.py").exists()

    def add(self, name: str, text: str) -> Path:
        parse_file(f"{name}.py", text.encode())  # One bad file would stop the whole toolbox.
        Folder(self.folder, self._workspace).write(f"{name}.py", text.encode())
        return self.folder / f"{name}.py"


def _recorded(files: Sequence[Path], settings: Settings) -> tuple[list[Run], set[str]]:
    if files:
        return [run for path in dict.fromkeys(files) for run in read_runs(path)], set()
    log = Log(settings.store)
    oldest_first = reversed(log.conversations(under=settings.workspace))
    return from_events((event for _, event in log.events(each.id)) for each in oldest_first)


async def _declared(settings: Settings) -> dict[str, Tool]:
    """The tools that the person named. Servers are started only to list theirs."""
    members = [member for path in settings.tools or () for member in load_tools(path)]
    agents = [
        role for member in members if isinstance(member, Agent) for role in walk_agents(member)
    ]
    members += [member for agent in agents for member in agent.tools]
    tools = [member for member in members if isinstance(member, Tool)]
    servers = [member for member in members if isinstance(member, McpServer)]
    if servers or settings.mcp:
        from midstream.tools.mcp import connect, read_mcp_config

        servers += [server for path in settings.mcp or () for server in read_mcp_config(path)]
        async with connect(servers, warn, [tool.name for tool in tools]) as served:
            tools += served
    return {identifier(tool.name): tool for tool in tools}


def _reads(
    called: Collection[str],
    logged: set[str],
    declared: dict[str, Tool],
    read_only: Sequence[str],
    ask: Sequence[str],
) -> set[str]:
    """A read that needs approval counts as an effect, as an extra one would cost a question."""

    def matching(pattern: str) -> set[str]:
        return {name for name in called if fnmatchcase(name, re.sub(r"[./-]", "_", pattern))}

    reads = logged - declared.keys() | {name for name in declared if declared[name].read_only}
    for pattern in (each for listed in read_only for each in re.findall(r"[^,\s]+", listed)):
        if not matching(pattern):
            warn(f"--read-only {pattern} matches none of the recorded tools.")
        reads |= matching(pattern)
    asked = {name for name in declared if declared[name].approve}.union(*map(matching, ask))
    return reads - asked - {*NOT_FUNCTIONS}


def _assumption(unknown: Sequence[str]) -> str:
    """A name may mislead, so it only suggests a pattern."""
    listed = ", ".join(unknown[:_LISTED]) + " and more" * (len(unknown) > _LISTED)
    verbs = dict.fromkeys(f"{found[0]}*" for name in unknown if (found := READING.match(name)))
    pattern = f"'{','.join(verbs)}'" if verbs else "PATTERN"
    return (
        f"Taken to have effects, and so folded in only where they always follow: {listed}.\n"
        f"If some only read, say so: --read-only {pattern}, --tools FILE.py or --mcp FILE.json."
    )


def _is_proved(tally: Tally) -> bool:
    failed = len(tally.failures) > BROKEN * (len(tally.uses) + len(tally.failures))
    if failed or tally.extra_effects:
        why = tally.error or "It made a call with effects that was not recorded."
        warn(f"{tally.function.name} is dropped, as its replay went wrong. {why}")
    return not (failed or tally.extra_effects)


def _file(tally: Tally, hideable: Counter[str]) -> str:
    replaced = [tool for tool, count in tally.covered.items() if count == hideable[tool]]
    hides = f"HIDES = {json.dumps(replaced)}\n\n\n" if replaced else ""
    return hides + tally.function.code


def _evidence(tally: Tally, steps: int) -> str:
    uses = len(tally.uses) + len(tally.failures)
    runs = list({id(tape.run): tape.run for tape in tally.uses if tape.saved}.values())
    saved = tool_steps(runs) - tool_steps(runs, tally.uses)
    failures = f", and failed {counted(len(tally.failures), 'time')}" if tally.failures else ""
    return (
        f"Support: {tally.support:,} of the {uses:,} places where it fits, "
        f"in {counted(len(runs), 'run')}.\n"
        f"Replayed, it saved {counted(tally.calls_saved, 'call')} and "
        f"{saved:,} of {counted(steps, 'tool-calling step')}, "
        f"made {counted(tally.extra_reads, 'extra read')} and no extra call with effects{failures}."
    )
