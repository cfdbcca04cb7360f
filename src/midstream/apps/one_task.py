"""Does one task for a shell or a script."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout, suppress
from typing import TextIO

from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.apps.setup import Setup, set_up
from midstream.apps.stdio import INTERRUPTED, warn
from midstream.apps.wording import answer_text, event_json
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, Notice
from midstream.runtime.result import Result
from midstream.tools.approval import Approve


def do_task(
    task: str, settings: Settings, *, as_events: bool, quiet: bool, learn: bool = False
) -> int:
    """Returns the exit status."""
    if task == "-":
        task = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
    setup, stdout = set_up(settings, writes_skills=learn), sys.stdout
    if learn and not (setup.agent.skills and setup.agent.log):
        raise MidstreamError("--learn needs the log, and --skills DIR to keep a workflow in.")
    with ExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # what a tool prints is not the answer
        show: Callable[[Event], None]
        approve: Callable[[ApprovalRequested], bool | str] = ask_at_the_terminal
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
        result = asyncio.run(_converse(setup, task, show, approve if sys.stdin.isatty() else None))
    if result.status != "answered":
        warn(result.detail)
    if not as_events and (result.status == "answered" or result.answer):
        text = answer_text(result.answer)
        print(printable(text) if stdout.isatty() else text.encode(errors="replace").decode())
    if learn and result.status == "answered":
        _learn(setup, result)
    return {"answered": 0, "cut": INTERRUPTED}.get(result.status, 1)


def _learn(setup: Setup, result: Result) -> None:
    """The answer stands, whatever goes wrong here."""
    from midstream.apps.learn_workflows import learn_from
    from midstream.learn.episodes import logged_episodes
    from midstream.learn.workflows import Memory

    sys.stdout.flush()
    try:
        episode = logged_episodes(result.conversation)[-1]
        warn(asyncio.run(learn_from(Memory(setup.agent, warn, "model"), episode)))
    except MidstreamError as error:
        warn(f"Nothing was learned. {error}")


async def _converse(
    setup: Setup, task: str, show: Callable[[Event], None], approve: Approve | None
) -> Result:
    async with setup.agent.conversation(
        resume=setup.resume, approve=approve, on_event=show
    ) as chat:
        loop = asyncio.get_running_loop()

        def cut(number: int) -> None:
            loop.remove_signal_handler(number)  # a second signal is not so patient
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


def ask_at_the_terminal(request: ApprovalRequested) -> bool | str:
    arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
    question = f"Allow {request.tool} with {arguments}?\n[y]es, [n]o, or a note for the model: "
    print(printable(question), end="", file=sys.stderr, flush=True)
    # Unbuffered, so that a question left open by a cut holds no lock at exit.
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as keys:
        answer = keys.readline().decode(errors="replace").strip()
    return {"y": True, "yes": True, "n": False, "no": False, "": False}.get(answer.lower(), answer)
