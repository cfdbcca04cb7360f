"""What a line can be: a message, a person's own code, or a command."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from midstream.apps.config import nearest
from midstream.apps.terminal.session import Job, Session
from midstream.apps.wording import undo_text
from midstream.errors import MidstreamError
from midstream.models.loading import load_model
from midstream.reply.pieces import Language
from midstream.store import undo
from midstream.store.log import Log

if TYPE_CHECKING:
    from midstream.apps.terminal.app import ChatApp
    from midstream.learn.episodes import Episode

LANGUAGES: dict[str, Language] = {">": "python", "!": "shell"}
_COMMAND = re.compile(r"(/[A-Za-z]+)(?:\s+(.*))?", re.DOTALL)
_KEYS = [
    ("Esc", "Cut the model and its code. Then type a correction."),
    ("Ctrl+R", "Retry."),
    ("Enter", "Send, or queue while the model works."),
    ("Ctrl+J", "New line. Or Alt+Enter, or \\ and Enter."),
    ("Up, Down", "Earlier messages."),
    ("PgUp, PgDn", "Scroll. So does the wheel."),
    ("Ctrl+O", "Unfold long output and reasoning."),
    ("@file", "Attach a file or an image."),
    ("> code", "Run Python in the model's kernel."),
    ("! command", "Run a shell command in the sandbox."),
]


@dataclass(frozen=True)
class Command:
    about: str
    run: Callable[["ChatApp", str], Awaitable[None]]
    argument: str = ""
    waits: bool = True
    """Whether it takes its turn after the task in hand."""


async def submit(app: "ChatApp", text: str) -> None:
    """Raises `MidstreamError` if the line should be mended first."""
    session = app.session
    if language := LANGUAGES.get(text[0]):
        if not (code := text.lstrip(text[0]).removeprefix(" ")).strip():
            raise MidstreamError(f"Type some {language} after {text[0]}.")
        session.enqueue(Job(text, partial(session.execute, language, code)))
    elif match := _COMMAND.fullmatch(text):
        name, argument = match[1].lower(), match[2] or ""
        if not (command := COMMANDS.get("/quit" if name == "/exit" else name)):
            raise MidstreamError(f"{name} is not a command. {nearest(name, COMMANDS)}")
        if argument and not command.argument:
            raise MidstreamError(f"{name} takes nothing after it.")

        async def run() -> None:
            session.scrollback.typed(text)
            await command.run(app, argument)

        if command.waits:
            session.enqueue(Job(text, run))
        else:
            await run()
    else:
        session.enqueue(Job(text, partial(session.send, text.strip())))


def past_conversations(session: Session) -> list[tuple[str, str]]:
    """The workspace's other conversations: each id, with its time and title."""
    if not session.agent.log:
        return []
    here, present = str(session.workspace.resolve()), session.chat and session.chat.id
    return [
        (each.id[:8], f"{time.strftime('%b %d %H:%M', time.localtime(each.updated))}  {each.title}")
        for each in Log().conversations(limit=500)
        if each.workspace == here and each.id != present
    ]


async def _help(app: "ChatApp", _: str) -> None:
    usages = [(f"{name} {each.argument}", each.about) for name, each in COMMANDS.items()]
    app.session.scrollback.table(_KEYS + usages)


async def _undo(app: "ChatApp", _: str) -> None:
    session = app.session
    if not session.agent.log:
        raise MidstreamError("There is no undo with --no-log, as no copies are kept.")
    report = await asyncio.to_thread(undo.undo, session.workspace)
    session.scrollback.note(undo_text(report))
    if report.restored or report.removed:
        session.conversation.cut(
            f"I undid a task's changes to files. Variables are as they were.\n{undo_text(report)}"
        )


async def _variables(app: "ChatApp", _: str) -> None:
    _list(app, list((await app.session.conversation.variables()).items()), "No variables yet.")


async def _tools(app: "ChatApp", _: str) -> None:
    tools = app.session.conversation.tools
    rows = [(tool.name, tool.description.strip().partition("\n")[0]) for tool in tools]
    _list(app, rows, "No tools. Add some with --tools FILE.py or --mcp FILE.json.")


def _list(app: "ChatApp", rows: list[tuple[str, str]], if_none: str) -> None:
    if rows:
        app.session.scrollback.table(rows)
    else:
        app.session.scrollback.note(if_none)


async def _model(app: "ChatApp", argument: str) -> None:
    session = app.session
    if not argument:
        session.scrollback.note(f"The model is {session.model_name}. /model NAME changes it.")
        return
    name, *rest = argument.split(maxsplit=1)
    same_provider = name.lower().partition(":")[0] == session.model_name.partition(":")[0]
    base_url = rest[0] if rest else session.base_url if same_provider else None
    model = load_model(name, base_url=base_url)
    await session.conversation.switch_model(model)
    session.agent.model, session.base_url = model, base_url
    session.scrollback.note(f"The model is now {session.model_name}. Variables are kept.")


async def _resume(app: "ChatApp", id: str) -> None:
    session = app.session
    if id and session.conversation.id.startswith(id.lower()):
        raise MidstreamError("That is this conversation.")
    if id and session.agent.log:
        home = Log().summary(id).workspace
        if home != str(session.workspace.resolve()):
            raise MidstreamError(
                f"Its files are in {home}. Leave, and run: midstream --resume {id}"
            )
    if id:
        await session.open(id)
    elif past_conversations(session):
        session.give_back("/resume ")  # which opens the menu of them
    else:
        session.scrollback.note("This workspace has no other conversation.")


async def _new(app: "ChatApp", _: str) -> None:
    await app.session.open(False)
    app.session.scrollback.note("A new conversation, with a fresh kernel.", "dim")


async def _step(app: "ChatApp", _: str) -> None:
    session = app.session
    session.step(not session.stepping)
    said = "on: each statement waits for your key" if session.stepping else "off"
    session.scrollback.note(f"Step-through is {said}.", "dim")


async def _copy(app: "ChatApp", _: str) -> None:
    if not app.session.scrollback.answer:
        raise MidstreamError("There is no answer to copy yet.")
    app.copy(app.session.scrollback.answer)


async def _mark(good: bool, app: "ChatApp", _: str) -> None:
    await _marked(app.session, good)
    app.session.scrollback.note(f"The last task is marked {'good' if good else 'bad'}.", "dim")


async def _learn(app: "ChatApp", _: str) -> None:
    from midstream.apps.learn_workflows import learn_from
    from midstream.learn.workflows import Memory

    session = app.session
    if not session.agent.skills:
        raise MidstreamError("There is nowhere to keep a workflow. Start with --skills DIR.")
    memory = Memory(session.agent, session.warn, "person")
    session.scrollback.note(await learn_from(memory, await _marked(session, True)))


async def _marked(session: Session, good: bool) -> "Episode":
    from midstream.learn.episodes import logged_episodes

    if not session.agent.log:
        raise MidstreamError("Marks are kept in the log, so there are none with --no-log.")
    if not (episodes := await asyncio.to_thread(logged_episodes, session.conversation.id)):
        raise MidstreamError("The model has had no task yet.")
    await session.conversation.mark(good)
    return replace(episodes[-1], mark=good)


async def _quit(app: "ChatApp", _: str) -> None:
    app.exit()


COMMANDS = {
    "/help": Command("Keys and commands.", _help, waits=False),
    "/step": Command("Ask before each statement, or stop asking.", _step, waits=False),
    "/undo": Command("Take back the last task's changes to files.", _undo),
    "/variables": Command("List the kernel's variables.", _variables),
    "/tools": Command("List the tools and roles.", _tools, waits=False),
    "/model": Command("Go on with another model.", _model, "NAME [URL]"),
    "/resume": Command("Go back to a past conversation.", _resume, "[ID]"),
    "/new": Command("Start afresh.", _new),
    "/good": Command("Mark the last task as done well.", partial(_mark, True)),
    "/bad": Command("Mark the last task as done badly.", partial(_mark, False)),
    "/learn": Command("Mark it good, and keep its workflow in --skills.", _learn),
    "/copy": Command("Copy the last answer.", _copy, waits=False),
    "/quit": Command("Leave. So does Ctrl+D.", _quit, waits=False),
}
