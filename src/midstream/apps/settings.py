"""The flags that commands share. A config file has a key for each."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from midstream.limits import Limits

_DEFAULTS = Limits()


def _flag(about: str, metavar: str | None = None, *names: str) -> Any:
    return Option(*names, help=about, metavar=metavar, show_default=False)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The value of each shared flag. `None` means that it was not given."""

    model: Annotated[
        str | None,
        _flag(
            "Such as ollama:smollm3. Default: $MIDSTREAM_MODEL, or a small local model.",
            "PROVIDER:NAME",
            "--model",
            "-m",
        ),
    ] = None
    base_url: Annotated[str | None, _flag("The model server's address.", "URL")] = None
    setting: Annotated[
        list[str] | None, _flag("A model setting, such as temperature=0.2.", "KEY=VALUE")
    ] = None
    protocol: Annotated[
        Literal["fence", "native"] | None, _flag("Code in Markdown, or the provider's tool calls.")
    ] = None
    instructions: Annotated[str | None, _flag("Added to the system prompt.", "TEXT")] = None
    agents_md: Annotated[
        bool | None, _flag("With --no-agents-md, load no AGENTS.md or CLAUDE.md.")
    ] = None
    workspace: Annotated[
        Path | None,
        _flag("The folder that code may change. Default: this one.", "DIR", "--workspace", "-w"),
    ] = None
    tools: Annotated[
        list[Path] | None, _flag("Use each Tool and Agent at the file's top level.", "FILE.py")
    ] = None
    mcp: Annotated[list[Path] | None, _flag("Use the MCP servers in the file.", "FILE.json")] = None
    toolbox: Annotated[
        Path | None, _flag("Use the folder's functions, which call tools from the sandbox.", "DIR")
    ] = None
    skills: Annotated[
        Path | None, _flag("Give each task the folder's SKILL.md skills that suit it.", "DIR")
    ] = None
    docs: Annotated[
        list[str] | None,
        _flag("Give each task the docs that suit it, from a package or folder.", "PACKAGE|DIR"),
    ] = None
    embeddings: Annotated[
        str | None,
        _flag("Search by meaning too, as with sentence-transformers/all-MiniLM-L6-v2.", "MODEL"),
    ] = None
    reranker: Annotated[
        str | None,
        _flag("Give only the docs that this cross-encoder finds relevant.", "MODEL"),
    ] = None
    learn: Annotated[bool | None, _flag("Make functions of repeated work, for later tasks.")] = None
    env: Annotated[
        str | None, _flag("Act in a world, such as browser:https://example.com.", "KIND:TARGET")
    ] = None
    env_option: Annotated[
        list[str] | None, _flag("An option of the environment, such as marks=true.", "KEY=VALUE")
    ] = None
    ask: Annotated[
        list[str] | None, _flag("Ask before calling a tool whose name matches.", "PATTERN")
    ] = None
    plan: Annotated[bool | None, _flag("Keep a plan, and hand its steps to roles.")] = None
    policies: Annotated[
        list[str] | None,  # not paths, which would make ./web the library's name
        _flag("Act through a stack of policies: web, or your own .md files.", "web|PATH"),
    ] = None
    code: Annotated[
        bool | None, _flag("With --no-code, only call tools. --plan still runs code.")
    ] = None
    aids: Annotated[
        str | None,
        _flag(
            "Help the model only in these ways, such as preview,values. Default: all.", "none|A,B"
        ),
    ] = None
    log: Annotated[bool | None, _flag("With --no-log, store nothing: no resume, no undo.")] = None
    store: Annotated[
        str | None, _flag("Keep the log in this folder or PostgreSQL database.", "DIR|URL")
    ] = None

    python: Annotated[
        str | None,
        _flag("The kernel's interpreter. Default: the workspace's .venv, or ours.", "PATH"),
    ] = None
    kernel: Annotated[
        str | None,
        _flag(
            "Use Jupyter: start jupyter:NAME, or attach to a notebook's jupyter:FILE.json.",
            "jupyter:NAME",
        ),
    ] = None
    with_: Annotated[list[str] | None, _flag("Supply a package.", "PACKAGE", "--with")] = None
    allow_read: Annotated[list[Path] | None, _flag("Let code read this too.", "PATH")] = None
    allow_write: Annotated[list[Path] | None, _flag("Let code change this too.", "PATH")] = None
    allow_env: Annotated[list[str] | None, _flag("Give code a variable.", "NAME[=VALUE]")] = None
    allow_domain: Annotated[
        list[str] | None,
        _flag("Let code reach this site, such as pypi.org or *.npmjs.org.", "NAME"),
    ] = None
    allow_network: Annotated[
        bool | None, _flag("Let code use the whole network.", None, "--allow-network")
    ] = None
    read_only: Annotated[
        bool | None,
        _flag("Let nothing change the workspace. Tools with effects ask.", None, "--read-only"),
    ] = None
    sandbox: Annotated[
        str | None,
        _flag("bubblewrap, landlock or seatbelt. Default: the first that works.", "BACKEND"),
    ] = None
    launcher: Annotated[
        str | None, _flag("Confine with this instead, such as 'docker run -i ...'.", "COMMAND")
    ] = None
    unconfined: Annotated[
        bool | None, _flag("Run the model's code with no sandbox at all.", None, "--unconfined")
    ] = None

    timeout: Annotated[
        float | None, _flag(f"For one statement. Default: {_DEFAULTS.timeout}.", "SECONDS")
    ] = None
    max_steps: Annotated[
        int | None, _flag(f"Replies in a task. Default: {_DEFAULTS.steps}; none in a chat.", "N")
    ] = None
    max_seconds: Annotated[float | None, _flag("Time for a task.", "SECONDS")] = None
    max_tokens: Annotated[int | None, _flag("Input and output tokens for a task.", "N")] = None
    max_cost: Annotated[float | None, _flag("Cost of a task.", "DOLLARS")] = None
    max_reply_tokens: Annotated[int | None, _flag("Tokens in one reply.", "N")] = None
    max_context_tokens: Annotated[int | None, _flag("Summarise to stay within this.", "N")] = None
    max_output_chars: Annotated[
        int | None, _flag("Output that the model sees in a step. Default: by its context.", "N")
    ] = None
    max_listed_tools: Annotated[
        int | None,
        _flag(f"More tools are found by search. Default: {_DEFAULTS.listed_tools}.", "N"),
    ] = None
    max_memory_mb: Annotated[
        int | None, _flag(f"The kernel's memory. Default: {_DEFAULTS.memory_mb}.", "N")
    ] = None
    max_processes: Annotated[
        int | None, _flag(f"Processes in the sandbox. Default: {_DEFAULTS.processes}.", "N")
    ] = None

    continue_: Annotated[
        bool | None,
        _flag("Go on with this workspace's last conversation.", None, "--continue", "-c"),
    ] = None
    resume: Annotated[str | None, _flag("Go on with this conversation.", "ID")] = None
    config: Annotated[
        Path | None, _flag("Read settings and roles from a file. Flags outrank it.", "FILE.toml")
    ] = None


def takes_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the shared flags, which reach it as its parameter `settings`."""

    @wraps(command)
    def gather(**arguments: Any) -> None:
        flags = {each.name: arguments.pop(each.name) for each in shared}
        command(settings=Settings(**flags), **arguments)

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    taken = {each.name for each in own}  # `learn` has a --read-only of its own.
    shared = [p for p in inspect.signature(Settings).parameters.values() if p.name not in taken]
    gather.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    gather.__annotations__ = {each.name: each.annotation for each in own + shared}
    return gather
