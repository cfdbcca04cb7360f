"""Builds the agent that flags and a config file describe."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

from midstream import Sandbox
from midstream.agent import Agent
from midstream.apps.config import Role, given_settings, nearest, with_config
from midstream.apps.guidance import read_guidance
from midstream.apps.settings import Settings
from midstream.apps.stdio import warn
from midstream.apps.tools_file import Member, load_tools
from midstream.environment import Environment
from midstream.envs import load_env
from midstream.errors import MidstreamError
from midstream.events import TaskStarted
from midstream.kernel.sandbox.git import repository_outside
from midstream.kernel.sandbox.settings import strings
from midstream.limits import Limits
from midstream.models.default import DEFAULT_MODEL, default_name
from midstream.models.loading import load_model
from midstream.models.protocol import Model, ModelError
from midstream.roles import planner, policy_stack
from midstream.store.log import Log

_DEFAULT_MODEL_NOTE = (
    f"No model was named, so this uses {DEFAULT_MODEL}, which is small and runs on this machine. "
    "For a stronger one, pass --model anthropic:NAME or the like, or set MIDSTREAM_MODEL."
)


@dataclass(frozen=True)
class Setup:
    """An agent as the command's settings describe it, and the conversation to open."""

    agent: Agent
    resume: str | bool = False
    model_was_named: bool = True
    notes: list[str] = field(default_factory=list)
    """What to tell the person before the first task."""
    settings: Settings = field(default_factory=Settings)
    given: Settings = field(default_factory=Settings)
    """The settings that were asked for this run, without the user's config file."""

    def for_conversation(self, resume: str | bool, workspace: Path | None = None) -> "Setup":
        """With the folder's AGENTS.md and, for a past conversation, the model that it last used."""
        agent, setup = self.agent, replace(self, resume=resume)
        workspace = workspace or agent.workspace or Path.cwd()
        text, notes = ("", []) if self.settings.agents_md is False else read_guidance(workspace)
        instructions = f"{agent.instructions}\n\n{text}".strip() if text else agent.instructions
        agent = agent.replace(workspace=workspace, instructions=instructions)
        agent = agent.replace(sandbox=_at_home(agent.sandbox or Sandbox(), workspace))
        if self.settings.max_output_chars is None:
            agent = agent.replace(limits=replace(agent.limits, output_chars=None))
        if resume and agent.log:
            id = Log(agent.store).latest(workspace) if resume is True else resume
            try:
                if model := id and self._logged_model(id):
                    agent, setup = agent.replace(model=model), setup._with_model_named()
                    notes.append(f"Going on with {model_name(model)}, as before.")
            except ModelError as error:
                notes.append(f"Going on with {model_name(agent.model)}, not as before. {error}")
        return replace(setup, agent=agent, notes=setup.notes + notes)

    def with_model(self, name: str) -> "Setup":
        agent = self.agent.replace(model=_model(name, self.settings))
        return replace(self._with_model_named(), agent=agent)

    def _with_model_named(self) -> "Setup":
        notes = [note for note in self.notes if note != _DEFAULT_MODEL_NOTE]
        return replace(self, model_was_named=True, notes=notes)

    def _logged_model(self, id: str) -> Model | None:
        """`None` if the agent's own is right: it is the same, or another was asked for."""
        started = (
            event for _, event in Log(self.agent.store).events(id) if isinstance(event, TaskStarted)
        )
        if not (tasks := [each for each in started if each.model and not each.roles]):
            return None
        name, address, given = tasks[-1].model, tasks[-1].base_url, self.given
        if name == model_name(self.agent.model):
            if given.base_url or address in (None, "", getattr(self.agent.model, "base_url", "")):
                return None
            return _model(name, replace(self.settings, base_url=address))
        if given.model:
            return None
        address = given.base_url or address
        if address is None and name.startswith("openai-chat:"):  # The log is from before addresses.
            raise ModelError(f"The log lacks the address of {name}. Give it with --base-url.")
        return _model(name, replace(given, base_url=address or None))


def set_up(flags: Settings, *, writes_skills: bool = False, is_chat: bool = False) -> Setup:
    """In a chat a person can stop the agent, so its steps have no limit unless one is set."""
    settings, roles = with_config(flags)
    if settings.resume and settings.continue_:
        raise MidstreamError("Pass --continue or --resume, not both.")
    agent = agent_of(settings, roles, writes_skills=writes_skills)
    if is_chat and settings.max_steps is None:
        agent = agent.replace(limits=replace(agent.limits, steps=None))
    notes: list[str] = []
    say_if_default_model(settings, notes.append)
    if agent.skills and not os.path.lexists(agent.skills):
        notes.append(f"There is no folder of skills at {agent.skills} yet. Learning will make it.")
    resume = settings.resume or bool(settings.continue_)
    return Setup(agent, resume, _names_model(settings), notes, settings, given_settings(flags)[0])


def _at_home(sandbox: Sandbox, workspace: Path) -> Sandbox:
    """A person's own command also gets their repository and active environment, and may ask."""
    if sandbox.launcher:
        return sandbox
    read, write = repository_outside(workspace)
    active = os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")
    if os.path.lexists(workspace / ".venv") or not os.path.exists(f"{active}/bin/python"):
        active = None
    return replace(
        sandbox,
        read=[*strings("read", sandbox.read), *(each for each in read if each != workspace)],
        write=[*strings("write", sandbox.write), *write],
        python=sandbox.python or active,
        ask=True,
    )


def model_name(model: Model | None) -> str:
    return str(getattr(model, "name", type(model).__name__))


def say_if_default_model(settings: Settings, say: Callable[[str], object]) -> None:
    if not _names_model(settings):
        say(_DEFAULT_MODEL_NOTE)


def _names_model(settings: Settings) -> bool:
    return bool(settings.model or os.environ.get("MIDSTREAM_MODEL", "").strip())


def agent_of(settings: Settings, roles: dict[str, Role], *, writes_skills: bool = False) -> Agent:
    """`settings` and `roles` are as `with_config` gives them.

    Only a command that `writes_skills` may name a folder for them that does not exist yet.
    """
    skills = settings.skills
    if skills and not (writes_skills or os.path.isdir(os.path.expanduser(skills))):
        raise MidstreamError(f"There is no folder of skills at {skills}. Make it, or name another.")
    if settings.plan and settings.policies:
        raise MidstreamError("Pass --plan or --policies, not both.")
    limits = limits_of(settings, Limits())
    members = [member for path in settings.tools or () for member in load_tools(path)]
    for path in settings.mcp or ():
        from midstream.tools.mcp_config import read_mcp_config

        members += read_mcp_config(path, warn)
    make: Callable[..., Agent] = planner if settings.plan else Agent
    if settings.policies:
        make = partial(policy_stack, policies=settings.policies)
    return make(
        _model(settings.model or default_name(), settings),
        tools=_with_roles(members, roles, limits, settings),
        toolbox=settings.toolbox,
        skills=skills,
        docs=settings.docs or (),
        embeddings=settings.embeddings,
        reranker=settings.reranker,
        # With no code, `run --learn` can still keep a workflow.
        learn=bool(settings.learn) and not (skills and settings.code is False),
        env=env_of(settings),
        instructions=settings.instructions or "",
        aids=_aids(settings.aids),
        protocol=settings.protocol,
        workspace=settings.workspace or _usual_workspace(settings),
        sandbox=sandbox_of(settings),
        limits=limits,
        kernel=settings.kernel or "shared",
        code=settings.code is not False,
        ask=settings.ask or (),
        log=settings.log is not False,
        store=settings.store,
    )


def _model(name: str, settings: Settings | Role) -> Model:
    said = _keywords(settings.setting, "model setting", "temperature=0.2")
    if ours := said.keys() & {"name", "base_url", "client"}:
        raise MidstreamError(f"{ours.pop()!r} is no model setting. Write one as temperature=0.2.")
    return load_model(name, base_url=settings.base_url, **said)


def env_of(settings: Settings) -> Callable[[], Environment] | None:
    """What makes the environment, as each conversation needs its own."""
    if not settings.env:
        if settings.env_option:
            raise MidstreamError("--env-option needs an environment. Name one with --env.")
        return None
    make = partial(load_env, settings.env, **env_options(settings))
    make()  # A bad name or option is refused before anything starts.
    return make


def env_options(settings: Settings) -> dict[str, Any]:
    return _keywords(settings.env_option, "environment option", "marks=true")


def _keywords(items: list[str] | None, what: str, example: str) -> dict[str, Any]:
    """Each `KEY=VALUE`, with its value read as JSON where it is that."""
    said: dict[str, Any] = {}
    for item in items or ():
        key, has_value, value = (part.strip() for part in item.partition("="))
        if not (has_value and key.isidentifier()):
            raise MidstreamError(f"{item!r} is no {what}. Write one as {example}.")
        try:
            said[key] = json.loads(value.lower() if value in ("True", "False") else value)
        except (ValueError, RecursionError):
            if value.startswith(("{", "[")):
                raise MidstreamError(f"The {what} {key} is not valid JSON: {value}") from None
            said[key] = value
    return said


def _usual_workspace(settings: Settings) -> str:
    """A resumed conversation goes on where its files are."""
    if settings.resume and settings.log is not False:
        return Log(settings.store).summary(settings.resume).workspace
    return "."


def sandbox_of(settings: Settings) -> Sandbox:
    return Sandbox(
        read=settings.allow_read or (),
        write=settings.allow_write or (),
        network=bool(settings.allow_network),
        domains=settings.allow_domain or (),
        read_only=bool(settings.read_only),
        env=settings.allow_env or (),
        python=settings.python,
        packages=settings.with_ or (),
        backend=settings.sandbox,
        launcher=settings.launcher,
        unconfined=bool(settings.unconfined),
    )


def limits_of(settings: Settings | Role, base: Limits) -> Limits:
    """`max_steps` sets the limit `steps`, and so on."""
    said: dict[str, Any] = {
        each.name.removeprefix("max_"): getattr(settings, each.name)
        for each in fields(settings)
        if each.name.startswith("max_") or each.name == "timeout"
    }
    return replace(base, **{name: value for name, value in said.items() if value is not None})


def _with_roles(
    members: list[Member], roles: dict[str, Role], limits: Limits, settings: Settings
) -> list[Member]:
    """The roles, and whatever no role has claimed."""
    agents = {name: _role(name, role, limits, settings) for name, role in roles.items()}
    by_name: dict[str, Member] = {**{member.name: member for member in members}, **agents}
    claimed: list[Member] = []
    for name, role in roles.items():
        for wanted in role.tools or ():
            if wanted not in by_name:
                raise MidstreamError(
                    f"The role {name} lists {wanted!r}, which is no tool, MCP server or role. "
                    + nearest(wanted, by_name)
                )
            claimed.append(by_name[wanted])
            agents[name].tools.append(by_name[wanted])
    return [*(member for member in members if member not in claimed), *agents.values()]


def _role(name: str, role: Role, limits: Limits, settings: Settings) -> Agent:
    if (role.base_url or role.setting) and not role.model:
        raise MidstreamError(f"The role {name} has a base_url or a setting, so it needs a model.")
    return (planner if role.plan else Agent)(
        _model(role.model, role) if role.model else None,
        name=name,
        description=role.description,
        instructions=role.instructions,
        docs=role.docs or (),
        embeddings=settings.embeddings,
        reranker=settings.reranker,
        protocol=role.protocol,
        limits=limits_of(role, limits),
        kernel=role.kernel,
        code=role.code,
    )


def _aids(listed: str | None) -> bool | list[str]:
    names = (listed or "all").lower().replace(",", " ").split()
    return names == ["all"] if names in (["all"], ["none"]) else names
