"""Does one task for a shell or a script."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from typing import TextIO

from midstream import Result
from midstream.apps import approvals
from midstream.apps.commands import opening_notes
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import Setup, set_up
from midstream.apps.stdio import INTERRUPTED, has_input, warn
from midstream.apps.wording import answer_text, event_json
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, Notice
from midstream.tools.approval import Allow, Approve

_MOST_INPUT_BYTES = 10_000_000
_INPUT_UNREAD = 'Standard input has text, which was not read. To attach it: midstream run "TASK" -'


def do_task(
    task: str,
    settings: Settings,
    *,
    as_events: bool = False,
    quiet: bool = False,
    attach_stdin: bool = False,
) -> int:
    """Returns the exit status."""
    leaves_stdin = task != "-" and not attach_stdin
    if task == "-":
        task = _read_stdin()
    elif attach_stdin and (piped := _read_stdin().rstrip()):
        task = f'{task}\n\n<file path="standard input">\n{piped}\n</file>'
    setup, stdout = set_up(settings, writes_skills=bool(settings.learn)), sys.stdout
    setup = setup.for_conversation(setup.resume)
    if settings.learn and not setup.agent.log:
        raise MidstreamError("--learn needs the log. Leave out --no-log.")
    if warned := leaves_stdin and has_input():
        warn(_INPUT_UNREAD)
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # What a tool prints is not the answer.
        show: Callable[[Event], None]
        approve = terminal_approver()
        if as_events:
            show = _json_printer(stdout)
        elif quiet:
            show = _print_warnings
        else:
            from midstream.apps.progress import Progress

            progress = stack.enter_context(Progress())
            show, approve = progress.show, progress.paused()(approve)
        for note in setup.notes:
            show(Notice(note))
        work = _converse(setup, task, show, approve if sys.stdin.isatty() else None, not as_events)
        result = asyncio.run(work)
    if leaves_stdin and not warned and has_input():  # The program before the pipe was slow.
        warn(_INPUT_UNREAD)
    if result.status != "answered":
        warn(result.detail)
    if not as_events and (result.status == "answered" or result.answer):
        text = answer_text(result.answer)
        print(printable(text) if stdout.isatty() else text.encode(errors="replace").decode())
    if settings.learn and setup.agent.skills and result.status == "answered":
        _learn(setup, result)
    return {"answered": 0, "cut": INTERRUPTED}.get(result.status, 1)


def _read_stdin() -> str:
    if len(data := sys.stdin.buffer.read(_MOST_INPUT_BYTES + 1)) > _MOST_INPUT_BYTES:
        raise MidstreamError("Standard input is over 10 MB. Save it in the workspace, and name it.")
    return data.decode("utf-8-sig", errors="replace")


def _learn(setup: Setup, result: Result) -> None:
    """The answer stands, whatever goes wrong here."""
    from midstream.apps.learn_workflows import learn_from
    from midstream.learn.episodes import logged_episodes
    from midstream.learn.workflows import Memory

    sys.stdout.flush()
    try:
        episode = logged_episodes(result.conversation, setup.agent.store)[-1]
        warn(asyncio.run(learn_from(Memory(setup.agent, warn, "model"), episode)))
    except MidstreamError as error:
        warn(f"Nothing was learned. {error}")


async def _converse(
    setup: Setup, task: str, show: Callable[[Event], None], approve: Approve | None, greets: bool
) -> Result:
    async with setup.agent.conversation(
        resume=setup.resume, approve=approve, on_event=show
    ) as chat:
        for note in opening_notes(chat, "Flags give that again.") if greets else ():
            show(Notice(note))
        loop = asyncio.get_running_loop()

        def cut(number: int) -> None:
            loop.remove_signal_handler(number)  # A second signal ends the process.
            chat.cut()

        for number in (signal.SIGINT, signal.SIGTERM):
            with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels us, which cuts too
                loop.add_signal_handler(number, cut, number)
        async for _ in chat.send(task):
            pass
    assert chat.result
    return chat.result


def _json_printer(stdout: TextIO) -> Callable[[Event], None]:
    return lambda event: print(event_json(event), file=stdout, flush=True)


def _print_warnings(event: Event) -> None:
    if isinstance(event, Notice) and event.level == "warning":
        warn(event.text)


def terminal_approver() -> Callable[[ApprovalRequested], bool | str | Allow]:
    return partial(_ask_at_the_terminal, approvals.Approvals())


def _ask_at_the_terminal(
    remembered: approvals.Approvals, request: ApprovalRequested
) -> bool | str | Allow:
    if request.tool in remembered.tools:
        return True
    labels, keys = approvals.choices(request), approvals.KEYS
    offered = ", ".join(f"[{key}] {labels[each]}" for key, each in keys.items() if each in labels)
    arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
    question = f"{approvals.question(request)} {arguments}\n{offered}, or a note for the model: "
    print(printable(question), end="", file=sys.stderr, flush=True)
    # Unbuffered, so that a question left open by a cut holds no lock at exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as typed:
        answer = typed.readline().decode(errors="replace").strip()
    words: dict[str, approvals.Choice] = {**keys, "yes": "once", "": "no"}
    words |= {choice: choice for choice in keys.values()}
    return remembered.answer(request, words[answer.lower()]) if answer.lower() in words else answer
