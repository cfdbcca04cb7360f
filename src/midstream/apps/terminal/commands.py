"""What a typed line can be: a message, the person's own code, or a command."""

import asyncio
import base64
import mimetypes
import re
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import typer

from midstream.apps import commands as shared
from midstream.apps.commands import Reply, Usage
from midstream.apps.setup import model_name
from midstream.apps.terminal.mentions import as_typed
from midstream.apps.terminal.session import Job, Session
from midstream.errors import MidstreamError
from midstream.models.loading import load_model
from midstream.reply.pieces import Language
from midstream.runtime.rewinding import turns_of
from midstream.store.log import Log
from midstream.tools.results import IMAGE_TYPES

if TYPE_CHECKING:
    from midstream.learn.episodes import Episode

LANGUAGES: dict[str, Language] = {">": "python", "!": "shell"}
_KEYS = [
    ("Esc", "Cut the model and its code. Then type a correction."),
    ("Esc Esc", "Pick an earlier message to edit and go on from."),
    ("Ctrl+R", "Retry."),
    ("Enter", "Send. While the model works, it gets the line at its next step."),
    ("Ctrl+J", "New line. Or Alt+Enter, or \\ and Enter."),
    ("Up, Down", "Earlier messages."),
    ("PgUp, PgDn", "Scroll. So does the wheel."),
    ("Ctrl+O", "Unfold long output and reasoning."),
    ("@file", "Attach a file, an image, @folder/ or @file:10-20."),
    ("> code", "Run Python in the model's kernel."),
    ("! command", "Run a shell command in the sandbox."),
]


async def submit(session: Session, text: str) -> None:
    """Raises `MidstreamError` if the line should be corrected first."""
    if language := LANGUAGES.get(text[0]):
        if not (code := text.lstrip(text[0]).removeprefix(" ")).strip():
            raise MidstreamError(f"Type some {language} after {text[0]}.")
        session.enqueue(Job(text, partial(session.execute, language, code)))
    elif not (command := shared.parse(text, COMMANDS)):
        session.say(text)
    elif COMMANDS[command[0]].waits:
        session.enqueue(Job(text, partial(_run, session, text, *command)))
    else:
        await _run(session, text, *command)


async def _run(session: Session, text: str, name: str, argument: str) -> None:
    if not (name == "/ask" and argument):  # Its task shows the question.
        session.scrollback.typed(text)
    session.changed()
    if name in _OWN:
        reply = await _OWN[name][1](session, argument)
    else:
        reply = await shared.RUNS[name](session.current, argument)
    for edit in reply.edits:
        session.scrollback.diff(edit.path, edit.diff)
    if reply.rows:
        session.scrollback.table(reply.rows)
    if reply.text:
        session.scrollback.note(reply.text)


def past_conversations(session: Session) -> list[tuple[str, str]]:
    """The workspace's other conversations: each id, with its time and title."""
    if not session.agent.log:
        return []
    here, present = str(session.workspace.resolve()), session.chat and session.chat.id
    return [
        (each.id[:8], f"{time.strftime('%b %d %H:%M', time.localtime(each.updated))}  {each.title}")
        for each in Log(session.agent.store).conversations(limit=500)
        if each.workspace == here and each.id != present
    ]


async def _help(session: Session, _: str) -> Reply:
    commands = [(f"{name} {each.argument}", each.about) for name, each in COMMANDS.items()]
    return Reply(rows=_KEYS + commands)


async def _model(session: Session, argument: str) -> Reply:
    present = session.agent.model
    if not argument:
        return Reply(f"The model is {model_name(present)}. /model NAME changes it.")
    name, *address = argument.split(maxsplit=1)
    if not address and name.lower().partition(":")[0] == model_name(present).partition(":")[0]:
        address = [getattr(present, "base_url", "")]
    await session.switch_model(load_model(name, base_url="".join(address) or None))
    return Reply(f"The model is now {model_name(session.agent.model)}. Variables are kept.")


async def _resume(session: Session, id: str) -> Reply:
    if id and session.conversation.id.startswith(id.lower()):
        raise MidstreamError("That is this conversation.")
    if id and session.agent.log:
        home = Log(session.agent.store).summary(id).workspace
        if home != str(session.workspace.resolve()):
            raise MidstreamError(
                f"Its files are in {home}. Leave, and run: midstream --resume {id}"
            )
    if id:
        await session.open(id)
    elif past_conversations(session):
        session.give_back("/resume ")  # This opens the menu of them.
    else:
        return Reply("This workspace has no other conversation.")
    return Reply()


def earlier_messages(session: Session) -> list[tuple[str, str]]:
    """What can be gone back to, the latest first: how many tasks ago it was, and its start."""
    if not (session.agent.log and session.chat):
        return []
    turns = turns_of(Log(session.agent.store), session.chat.id)[::-1]
    return [
        (str(n), " ".join(as_typed(each.task)[:200].split())) for n, each in enumerate(turns, 1)
    ]


async def _rewind(session: Session, number: str) -> Reply:
    if not number and earlier_messages(session):
        session.give_back("/rewind ")  # This opens the menu of them.
        return Reply()
    if number and not re.fullmatch("[0-9]{1,9}", number):
        raise MidstreamError("Write it as: /rewind N, to go back N messages.")
    session.give_back(as_typed((await session.conversation.rewind(int(number or 1))).task))
    return Reply()


async def _new(session: Session, _: str) -> Reply:
    await session.open(False)
    return Reply("A new conversation, with a fresh kernel.")


async def _step(session: Session, _: str) -> Reply:
    session.step(not session.stepping)
    state = "on: each statement and edit waits for your key" if session.stepping else "off"
    return Reply(f"Step-through is {state}.")


async def _open(session: Session, number: str) -> Reply:
    """It opens a copy of what was shown, as the model's code can swap a file in the workspace."""
    if not (figures := session.scrollback.figures):
        raise MidstreamError("There is no figure to open yet.")
    if (number := number or str(len(figures))) not in map(str, range(1, len(figures) + 1)):
        raise MidstreamError(f"Give a figure's number, from 1 to {len(figures)}.")
    if (image := figures[int(number) - 1].image).media_type not in IMAGE_TYPES:
        raise MidstreamError(f"That figure is {image.media_type}, which is not opened from here.")
    suffix = mimetypes.guess_extension(image.media_type) or ".webp"
    with tempfile.NamedTemporaryFile(prefix="figure-", suffix=suffix, delete=False) as file:
        file.write(base64.b64decode(image.data))
    if await asyncio.to_thread(typer.launch, file.name):
        return Reply(f"No program here opens images. The figure is at {file.name}")
    return Reply(f"Opening {file.name}")


async def _copy(session: Session, _: str) -> Reply:
    if not session.scrollback.answer:
        raise MidstreamError("There is no answer to copy yet.")
    session.copy(session.scrollback.answer)
    return Reply()


async def _mark(good: bool, session: Session, _: str) -> Reply:
    await _marked(session, good)
    return Reply(f"The last task is marked {'good' if good else 'bad'}.")


async def _learn(session: Session, _: str) -> Reply:
    from midstream.apps.learn_workflows import learn_from
    from midstream.learn.workflows import Memory

    if not session.agent.skills:
        raise MidstreamError("There is nowhere to keep a workflow. Start with --skills DIR.")
    memory = Memory(session.agent, session.warn, "person")
    return Reply(await learn_from(memory, await _marked(session, True)))


async def _marked(session: Session, good: bool) -> "Episode":
    from midstream.learn.episodes import logged_episodes

    if not session.agent.log:
        raise MidstreamError("Marks are kept in the log, so there are none with --no-log.")
    id, store = session.conversation.id, session.agent.store
    if not (episodes := await asyncio.to_thread(logged_episodes, id, store)):
        raise MidstreamError("The model has had no task yet.")
    await session.conversation.mark(good)
    return replace(episodes[-1], mark=good)


async def _quit(session: Session, _: str) -> Reply:
    session.leave()
    return Reply()


_OWN: dict[str, tuple[Usage, Callable[[Session, str], Awaitable[Reply]]]] = {
    "/help": (Usage("Keys and commands.", waits=False), _help),
    "/step": (Usage("Ask before each statement and edit, or stop.", waits=False), _step),
    "/model": (Usage("Go on with another model.", "[NAME [URL]]"), _model),
    "/resume": (Usage("Go back to a past conversation.", "[ID]"), _resume),
    "/rewind": (Usage("Go back to a message, with its variables and files.", "[N]"), _rewind),
    "/new": (Usage("Start afresh. So does /clear."), _new),
    "/open": (Usage("Open the last figure, or another.", "[N]", waits=False), _open),
    "/good": (Usage("Mark the last task as done well."), partial(_mark, True)),
    "/bad": (Usage("Mark the last task as done badly."), partial(_mark, False)),
    "/learn": (Usage("Mark it good, and keep its workflow in --skills."), _learn),
    "/copy": (Usage("Copy the last answer.", waits=False), _copy),
    "/quit": (Usage("Leave. So does Ctrl+D.", waits=False), _quit),
}
COMMANDS = {"/help": _OWN["/help"][0], **shared.USAGES}
COMMANDS |= {name: usage for name, (usage, _) in _OWN.items()}
