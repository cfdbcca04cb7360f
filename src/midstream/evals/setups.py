"""One side of an evaluation: its agent, what sets it apart, and what it must not reach."""

import hashlib
import inspect
import json
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from midstream import Sandbox
from midstream.agent import Agent
from midstream.envs.kinds import load_env
from midstream.errors import MidstreamError
from midstream.evals.tasks import Task
from midstream.kernel.jupyter import connection_file
from midstream.kernel.sandbox.paths import real, within
from midstream.kernel.sandbox.policy import make_policy
from midstream.limits import Limits
from midstream.runtime.settings import walk_agents, with_skills_readable
from midstream.search.folders import read_folder
from midstream.tools.introspection import innermost
from midstream.tools.tool import Tool

_FORMAT_1 = {
    *("steps", "timeout", "seconds", "tokens", "cost", "reply_tokens", "context_tokens"),
    *("output_chars", "listed_tools", "tool_result_mb", "memory_mb", "processes", "depth"),
    *("read", "write", "network", "python", "packages", "backend", "launcher", "unconfined"),
}


@dataclass
class Setup:
    make: Callable[[], Agent]
    """A function, so that a worker on another machine can build its own."""
    env_options: Mapping[str, Any] = field(default_factory=dict)
    """For the environments that tasks name."""
    files: Iterable[Path] = ()
    """Others that shape the agent, such as its tools' source."""

    @cached_property
    def agent(self) -> Agent:
        return self.make()

    def agent_for(self, task: Task, workspace: Path) -> Agent:
        """A copy in that workspace. Roles that shared the agent's world share the task's."""
        root = self.agent
        env = partial(load_env, task.env, **self.env_options) if task.env else root.env
        copies = {
            each: each.replace(env=env if each.env and each.env is root.env else each.env)
            for each in walk_agents(root)
        }
        copies[root] = root.replace(env=env, workspace=workspace)
        for each in copies.values():  # Roles may call each other, so these are linked afterwards.
            each.tools = [copies.get(member, member) for member in each.tools]
        return copies[root]

    def fingerprint(self) -> dict[str, str]:
        """A digest of each part that bears on results. Settings may hold keys, so none is kept."""
        parts = _parts(self.agent)
        parts["roles"] = [[r.name, r.description, _parts(r)] for r in walk_agents(self.agent)[1:]]
        parts["tools"] = [parts["tools"], [_content(path) for path in self.files]]
        parts["env"] = [parts["env"], dict(self.env_options)]
        return {name: digest(value) for name, value in parts.items()}

    def refuse_reach(self, secrets: Iterable[Path]) -> None:
        """Raise if the sandbox of the agent or a role would let code open one of these."""
        secrets = [real(path) for path in secrets]
        for each in walk_agents(self.agent):
            if connection_file(each.kernel):
                raise MidstreamError(
                    "An attempt needs a fresh kernel, so it cannot use a notebook."
                )
            sandbox = with_skills_readable(each.sandbox or self.agent.sandbox or Sandbox(), each)
            if sandbox.launcher or sandbox.unconfined:
                continue
            with tempfile.TemporaryDirectory() as empty:
                own = None if each is self.agent else each.workspace
                policy = make_policy(sandbox, own or Path(empty), Path(empty))
            for path in secrets:
                hidden = policy.hidden and within(path, [policy.hidden])
                open_to = [root for root in (*policy.read, *policy.write) if within(path, [root])]
                if open_to and not hidden:
                    raise MidstreamError(
                        f"The agent's code could read {path}, which gives answers away, as it can "
                        f"reach {open_to[0]}. Move it out of there, or grant less."
                    )


def digest(value: Any) -> str:
    def plain(other: Any) -> str:
        if isinstance(other, bytes):
            return hashlib.sha256(other).hexdigest()
        return repr(sorted(other, key=repr)) if isinstance(other, set | frozenset) else str(other)

    return hashlib.sha256(json.dumps(value, default=plain).encode()).hexdigest()[:16]


def _parts(agent: Agent) -> dict[str, Any]:
    model = agent.model
    named = ("instructions", "protocol", "code", "kernel", "ask", "output", "sandbox")
    docs = [read_folder(d, d, lambda _: None) if isinstance(d, Path) else d for d in agent.docs]
    optional: dict[str, Any] = {
        "docs": docs,
        "embeddings": agent.embeddings,
        "reranker": agent.reranker,
        "learn": agent.learn,
        "model options": _options(model),
    }
    optional |= {"read_only": agent.read_only, "check": _source(agent.check)}
    optional |= {"around_call": _source(agent.around_call)}
    return {
        "model": getattr(model, "name", type(model).__name__),
        "model settings": [
            getattr(model, n, None) for n in ("_base_url", "_settings", "_max_tokens")
        ],
        **{name: getattr(agent, name) for name in named},
        "instructions": _source(agent.instructions),
        "sandbox": agent.sandbox and _described(agent.sandbox),
        "limits": _values(agent.limits),
        "tools": [_tool(each) if isinstance(each, Tool) else each.name for each in agent.tools],
        "toolbox": _content(agent.toolbox),
        "skills": _content(agent.skills),
        "env": _env(agent.env),
        **{name: value for name, value in optional.items() if value},
    }


def _options(model: object) -> dict[str, Any]:
    """The settings that a model keeps apart from those of its requests."""
    ours = getattr(model, "_options", None)
    found = {n: getattr(ours, n, None) for n in ("starts_in_think", "context_tokens", "prices")}
    found["calling"] = getattr(model, "_calling", None)
    return {name: value for name, value in found.items() if value}


def _values(settings: Limits | Sandbox) -> dict[str, Any]:
    """A setting that came after format 1 counts only once it is changed, so old results resume."""
    values = {each.name: getattr(settings, each.name) for each in fields(settings) if each.repr}
    usual = type(settings)()
    return {k: v for k, v in values.items() if k in _FORMAT_1 or v != getattr(usual, k)}


def _described(sandbox: Sandbox) -> str:
    return f"Sandbox({', '.join(f'{name}={value!r}' for name, value in _values(sandbox).items())})"


def _source(function: Any) -> Any:
    """A function's code. Anything else stands for itself."""
    try:
        return inspect.getsource(innermost(function)) if callable(function) else function
    except (OSError, TypeError):
        return ""


def _tool(tool: Tool) -> list[Any]:
    return [tool.name, tool.description, tool.read_only, bool(tool.approve), _source(tool.function)]


def _env(env: Any) -> Any:
    if isinstance(env, partial):
        plain = (str, int, float, Path)
        given = [*env.args, *(f"{k}={v}" for k, v in env.keywords.items() if isinstance(v, plain))]
        return [_env(env.func), [each for each in given if isinstance(each, plain)]]
    return env and [getattr(env, "__qualname__", type(env).__name__), getattr(env, "name", "")]


def _content(path: Path | None) -> list[tuple[str, bytes]]:
    if path is None:
        return []
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    names = (each.relative_to(path) for each in found if each.is_file())
    # Editors, git and file managers leave hidden files, which no agent is given.
    kept = (n for n in names if not any(p[0] == "." or p == "__pycache__" for p in n.parts))
    return [(name.as_posix(), (path / name).read_bytes()) for name in kept]
