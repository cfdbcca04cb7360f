"""Prints what is in force, found by trying it."""

import asyncio
import platform
from importlib.metadata import Distribution, version
from pathlib import Path

from midstream import Sandbox
from midstream.agent import Agent
from midstream.apps.live_check import try_model
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import set_up
from midstream.errors import MidstreamError, missing_extra, require_workspace
from midstream.events import Event, Notice
from midstream.kernel.sandbox.doctor import SandboxReport, report
from midstream.search.skills import Skills
from midstream.util.home import home

_BROWSER = ("pillow", "playwright", "scipy")
_LOCAL = ("gguf", "pillow", "torch", "transformers")
EXTRAS = {
    "alfworld": ("alfworld", "textworld"),
    "bedrock": ("boto3",),
    "browser": _BROWSER,
    "data": ("pyarrow",),
    "gym": ("gymnasium", "pillow"),
    "js": ("deno", "tree-sitter-javascript", "tree-sitter-typescript"),
    "jupyter": ("jupyter-client",),
    "local": _LOCAL,
    "miniwob": (*_BROWSER, "miniwob"),
    "postgres": ("psycopg",),
    "ray": ("ray",),
    "server": ("ag-ui-protocol", "httptools", "starlette", "uvicorn", "websockets"),
    "streets": ("pillow",),
    "textworld": ("textworld",),
    "train": (*_LOCAL, "peft"),
    "vertex": ("google-auth",),
}
"""Not read from our own metadata, which an editable install leaves out of date."""

_TOOLS_NAMED = 40


def check_up(settings: Settings, live: bool = False) -> bool:
    """Returns whether a task could start."""
    agent = set_up(settings).agent
    workspace = agent.workspace or Path.cwd()
    require_workspace(workspace)
    found = asyncio.run(report(agent.sandbox or Sandbox(), workspace, agent.limits))
    _row("Midstream", f"{version('midstream')}, on Python {platform.python_version()}")
    _row("Data", home())
    _row("Workspace", workspace)
    _row("Model", getattr(agent.model, "name", ""))
    _row("Extras", ", ".join(filter(_has_extra, EXTRAS)) or "none")
    _row("Other extras", ", ".join(name for name in EXTRAS if not _has_extra(name)) or "none")
    for index, backend in enumerate(found.backends):
        state = "works" if backend.works else f"no. {backend.why} {backend.fix}".strip()
        _row("" if index else "Backends", f"{backend.name}: {state}")
    if agent.skills:
        skills = list(Skills(agent.skills, _warn, workspace))
        _row("Skills", f"{len(skills):,} in {agent.skills}")
    problems = _missing_extras(agent)
    if found.problem:
        problems.append(found.problem)
    else:
        _in_force(found)
        try:
            asyncio.run(_open(agent))
            if live and agent.model and not problems:
                problems += asyncio.run(try_model(agent, _row))
        except MidstreamError as error:
            problems.append(str(error))
    for problem in problems:
        _row("PROBLEM", problem)
    return not problems


def _in_force(found: SandboxReport) -> None:
    _row("In force", found.backend)
    _row("Kernel", f"Python {found.python_version} at {found.python}")
    _row("Code can", ", ".join(name for name, can in found.allowed.items() if can))
    _row("Code cannot", ", ".join(name for name, can in found.allowed.items() if not can) or "-")
    _row("Readable", ", ".join(found.read) or "-")
    _row("Variables", ", ".join(found.variables))
    caps = f"{found.memory_mb:,} MB, {found.processes} processes" if found.memory_mb else "none"
    _row("Caps", caps)


async def _open(agent: Agent) -> None:
    """Start all that a task would: the kernel, MCP servers, the environment and the docs."""

    def show(event: Event) -> None:
        if isinstance(event, Notice) and event.level == "warning":
            _warn(event.text)

    # Embedding would take minutes.
    agent = agent.replace(log=False, learn=False, embeddings=None, reranker=None)
    async with agent.conversation(on_event=show) as chat:
        names = [each.name for each in chat.tools]
    if len(names) > _TOOLS_NAMED:
        names[_TOOLS_NAMED:] = [f"and {len(names) - _TOOLS_NAMED:,} more"]
    _row("Tools", ", ".join(names) or "none")


def _missing_extras(agent: Agent) -> list[str]:
    name, problems = getattr(agent.model, "name", ""), []
    if name.startswith("local:") and not _has_extra("local"):
        problems.append(f"{missing_extra(name, 'local')} Or name another model with --model.")
    for flag, given in ("--embeddings", agent.embeddings), ("--reranker", agent.reranker):
        if given and not _has_extra("local"):
            problems.append(str(missing_extra(flag, "local")))
    return problems


def _has_extra(extra: str) -> bool:
    return all(list(Distribution.discover(name=name)) for name in EXTRAS[extra])


def _warn(text: str) -> None:
    _row("Warning", text)


def _row(label: str, value: object) -> None:
    print(printable(f"{label:<12} {value}"))
