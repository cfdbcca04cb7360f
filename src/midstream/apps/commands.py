"""The slash commands that the terminal and editors share. Each front end draws the reply."""

import asyncio
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from midstream import Conversation
from midstream.agent import Agent
from midstream.apps.approvals import Approvals
from midstream.apps.config import nearest
from midstream.apps.wording import undo_text
from midstream.errors import MidstreamError
from midstream.events import FileEdited
from midstream.kernel.sandbox.grants import Grant
from midstream.store import undo
from midstream.store.log import Log
from midstream.tools.approval import Allow

PATTERN = re.compile(r"(/[A-Za-z]+)(?:\s+(.*))?", re.DOTALL)

_ALIASES = {"/exit": "/quit", "/clear": "/new"}
_LASTS = {
    None: "from your settings",
    Allow.ONCE: "until this task ends",
    Allow.CONVERSATION: "in this conversation",
    Allow.ALWAYS: "always, in this workspace",
}


@dataclass
class Chat:
    """What a command acts on: an open conversation, and how its front end gives it a task."""

    agent: Agent
    conversation: Conversation
    send: Callable[[str], Awaitable[object]]
    approvals: Approvals = field(default_factory=Approvals)

    @property
    def workspace(self) -> Path:
        return self.agent.workspace or Path.cwd()

    def is_allowed(self, tool: str) -> bool:
        """Whether an earlier yes covers this call. While read-only, each effect needs its own."""
        return tool in self.approvals.tools and not self.conversation.permissions.read_only


@dataclass(frozen=True)
class Reply:
    text: str = ""
    rows: Sequence[tuple[str, str]] = ()
    """Names, each with what it is."""
    edits: Sequence[FileEdited] = ()


@dataclass(frozen=True)
class Usage:
    """How a command is listed and typed."""

    about: str
    argument: str = ""
    """In square brackets if it may be left out."""
    waits: bool = True
    """Whether it takes its turn after the running task."""


Run = Callable[[Chat, str], Awaitable[Reply]]
USAGES: dict[str, Usage] = {}
RUNS: dict[str, Run] = {}


def parse(line: str, usages: Mapping[str, Usage]) -> tuple[str, str] | None:
    """A command's name and argument, or `None` for a message. Raises if it is mistyped."""
    if not (match := PATTERN.fullmatch(line)):
        return None
    name, argument = match[1].lower(), (match[2] or "").strip()
    name = _ALIASES.get(name, name)
    if name not in usages:
        raise MidstreamError(f"{name} is not a command. {nearest(name, usages)}")
    wanted = usages[name].argument
    if argument and not wanted:
        raise MidstreamError(f"{name} takes nothing after it.")
    if wanted and not (argument or wanted.startswith("[")):
        raise MidstreamError(f"Write it as: {name} {wanted}")
    return name, argument


def opening_notes(conversation: Conversation, how_to_restore: str) -> list[str]:
    """What a person should know of the sandbox, once the conversation is open."""
    if conversation.backend is None:
        return []
    permissions = conversation.permissions
    notes = [f"Python: {permissions.python}"] if permissions.python else []
    if permissions.read_only:
        notes.append("The workspace is read-only, and tools with effects need a yes.")
    if earlier := "; ".join(map(str, permissions.earlier)):
        notes.append(f"Earlier in this conversation, the sandbox could {earlier}. {how_to_restore}")
    return notes


def _command(name: str, about: str, argument: str = "", waits: bool = True) -> Callable[[Run], Run]:
    def register(run: Run) -> Run:
        USAGES[name], RUNS[name] = Usage(about, argument, waits), run
        return run

    return register


@_command("/ask", "Ask with the workspace read-only. Alone, turn that on or off.", "[QUESTION]")
async def _ask(chat: Chat, question: str) -> Reply:
    permissions = chat.conversation.permissions
    was = permissions.read_only
    if not question:
        return Reply(await permissions.set_read_only(not was))
    await permissions.set_read_only(True)
    await chat.send(question)
    await permissions.set_read_only(was)
    return Reply()


@_command("/diff", "Show what this conversation has changed in files.")
async def _diff(chat: Chat, _: str) -> Reply:
    from midstream.apps.changes import changes

    _require_log(chat, "There is no diff with --no-log, as no copies are kept.")
    edits, others = await asyncio.to_thread(changes, chat.workspace, chat.conversation.id)
    return Reply("" if edits or others else "No file has changed.", others, edits)


@_command("/undo", "Take back the last task's changes to files.")
async def _undo(chat: Chat, _: str) -> Reply:
    _require_log(chat, "There is no undo with --no-log, as no copies are kept.")
    report = await asyncio.to_thread(undo.undo, chat.workspace)
    if report.restored or report.removed:
        chat.conversation.cut(
            f"I undid a task's changes to files. Variables are as they were.\n{undo_text(report)}"
        )
    return Reply(undo_text(report))


@_command("/with", "Install Python packages for the sandbox.", "PACKAGE...")
async def _with(chat: Chat, packages: str) -> Reply:
    grants = [Grant("package", each.rstrip(",")) for each in _words(packages)]
    return Reply("\n".join([await chat.conversation.permissions.allow(each) for each in grants]))


@_command("/allow", "Let the sandbox reach more.", "DOMAIN | PATH | write PATH | port N [always]")
async def _allow(chat: Chat, what: str) -> Reply:
    permissions, words = chat.conversation.permissions, what.rsplit(maxsplit=1)
    always = len(words) == 2 and words[1].lower() == "always"
    what, scope = (words[0], Allow.ALWAYS) if always else (what, Allow.CONVERSATION)
    grants = permissions.earlier if what.lower() == "earlier" else [Grant.parse(what)]
    said = [await permissions.allow(each, scope) for each in grants]
    return Reply("\n".join(said) or "This conversation has no earlier grant to give again.")


@_command("/permissions", "List what is allowed, or take one back.", "[revoke N]", waits=False)
async def _permissions(chat: Chat, argument: str) -> Reply:
    permissions = chat.conversation.permissions
    allowed: list[Grant | str] = [*permissions.grants, *sorted(chat.approvals.tools)]
    if argument:
        number = _number(argument, "revoke", "/permissions revoke N, with a number from its list")
        if not 0 < number <= len(allowed):
            raise MidstreamError(f"/permissions lists no number {number}.")
        if isinstance(chosen := allowed[number - 1], Grant):
            return Reply(await permissions.revoke(chosen))
        chat.approvals.tools.remove(chosen)
        return Reply(f"You will be asked about {chosen} again.")
    said = [
        f"{each}, {_LASTS[permissions.grants[each]]}"
        if isinstance(each, Grant)
        else f"call {each} without asking, in this conversation"
        for each in allowed
    ]
    sandbox = chat.agent.sandbox
    rows = [
        ("Sandbox", chat.conversation.backend or "none, as no code runs"),
        ("Workspace", f"{chat.workspace}{', read-only' * permissions.read_only}"),
        *([("Python", str(permissions.python))] if permissions.python else []),
        *([("Network", "open")] if sandbox and sandbox.network else []),
    ]
    return Reply(rows=[*rows, *((str(number), text) for number, text in enumerate(said, 1))])


@_command("/jobs", "List the sandbox's background jobs, or stop one.", "[stop PID]", waits=False)
async def _jobs(chat: Chat, argument: str) -> Reply:
    permissions = chat.conversation.permissions
    if argument:
        pid = _number(argument, "stop", "/jobs stop PID")
        permissions.stop_job(pid)
        return Reply(f"Job {pid} was stopped.")
    rows = [
        (str(job.pid), job.command + "".join(f"  (/allow port {port})" for port in job.ports))
        for job in permissions.jobs()
    ]
    return Reply("" if rows else "Nothing runs in the background.", rows)


@_command("/compact", "Summarise the conversation so far, to free its context.")
async def _compact(chat: Chat, _: str) -> Reply:
    if not chat.conversation.history:
        raise MidstreamError("There is nothing to summarise yet.")
    await chat.conversation.compact()
    return Reply()


@_command("/export", "Save it as .md, .ipynb, .py or .jsonl.", "[FILE]")
async def _export(chat: Chat, name: str) -> Reply:
    from midstream.apps.past import export_into

    _require_log(chat, "Exports are made from the log, so there are none with --no-log.")
    id = chat.conversation.id
    name = name.strip("'\"") or f"midstream-{id[:8]}.md"
    saved = await asyncio.to_thread(export_into, Log(chat.agent.store), chat.workspace, name, id)
    return Reply(f"Saved {saved}")


@_command("/variables", "List the kernel's variables.")
async def _variables(chat: Chat, _: str) -> Reply:
    rows = list((await chat.conversation.variables()).items())
    return Reply("" if rows else "No variables yet.", rows)


@_command("/tools", "List the tools and roles.", waits=False)
async def _tools(chat: Chat, _: str) -> Reply:
    rows = [(t.name, t.description.strip().partition("\n")[0]) for t in chat.conversation.tools]
    return Reply(
        "" if rows else "No tools. Add some with --tools FILE.py or --mcp FILE.json.", rows
    )


def _require_log(chat: Chat, otherwise: str) -> None:
    if not chat.agent.log:
        raise MidstreamError(otherwise)


def _number(argument: str, verb: str, usage: str) -> int:
    if not (match := re.fullmatch(rf"{verb}\s+([0-9]{{1,9}})", argument, re.IGNORECASE)):
        raise MidstreamError(f"Write it as: {usage}")
    return int(match[1])


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise MidstreamError(f"That cannot be read: {error}.") from None
