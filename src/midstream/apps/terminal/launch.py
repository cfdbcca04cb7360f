"""Opens the chat on the real terminal."""

import asyncio
import gc
import os
import signal
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from rich.console import Console
from textual import events

from midstream.apps.settings import Settings
from midstream.apps.setup import set_up
from midstream.apps.terminal import tty
from midstream.apps.terminal.app import ChatApp
from midstream.apps.terminal.session import Session
from midstream.apps.terminal.welcome import choose_model, how_to_keep
from midstream.guard.programs import find_program

_QUICK_ESCAPE_MS = 25
_SWEEP_SECONDS = 60


class _OnTerminal(ChatApp):
    def on_mount(self) -> None:
        self.begin_capture_print(self)
        self.app_resume_signal.subscribe(self, lambda _: self.refresh(layout=True))
        self._swept_at = 0.0
        self.set_interval(_SWEEP_SECONDS, self._sweep)
        gc.freeze()
        gc.set_threshold(*gc.get_threshold()[:2], 2)  # often, so that each is short
        gc.callbacks.append(_spare_survivors)
        for number in (signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self.exit)

    def on_print(self, event: events.Print) -> None:
        self.session.printed(event.text)

    def _sweep(self) -> None:
        """Collect among the spared objects too, once after a task, when it delays nobody."""
        mark = self.session.meter.seconds
        if mark != self._swept_at and not (self.session.busy or self.prompt.text):
            self._swept_at = mark
            gc.unfreeze()
            gc.collect()


def _spare_survivors(phase: str, info: dict[str, int]) -> None:
    """A full collection over the SDKs and a long transcript would hold up a key for 0.2 s."""
    if phase == "stop" and info["generation"] == 2:
        gc.freeze()


def open_chat(settings: Settings, first_message: str = "") -> int:
    """Returns the exit status."""
    setup = set_up(settings, writes_skills=True, is_chat=True)  # /learn writes skills.
    if not setup.for_conversation(setup.resume).model_was_named and (name := choose_model()):
        setup = setup.with_model(name)
        setup.notes.append(how_to_keep(name))
    session = Session(setup)
    if first_message:
        session.say(first_message)
    folder = session.workspace
    if folder.is_relative_to(Path.home()):
        folder = "~" / folder.relative_to(Path.home())
    session.scrollback.end.say(f"in {folder}", "dim", f"Midstream {version('midstream')} ", "bold")
    if note := _tmux_note():
        session.scrollback.note(note, "dim", "· ")
    if not os.environ.get("NO_COLOR"):  # an empty one means nothing, which Textual overlooks
        os.environ.pop("NO_COLOR", None)
    app = asyncio.run(_run(session))
    if app.failure:
        raise app.failure
    if session.chat and session.chat.result and setup.agent.log:
        with suppress(OSError):  # the terminal may have gone
            print(f"To go on: midstream --resume {session.chat.id[:8]}", file=sys.stderr)
    return app.return_code or 0


async def _run(session: Session) -> ChatApp:
    def cut() -> None:
        if session.chat:
            session.chat.cut()

    sys.setswitchinterval(0.001)  # the thread that reads keys waits this long at each system call
    with tty.reserved(session.printed) as (keys, screen):
        app = _OnTerminal(session, tty.driver_for(keys, screen, cut))
        app.error_console = Console(file=screen)
        await app.run_async()
    return app


def _tmux_note() -> str:
    if os.environ.get("TMUX") and (tmux := find_program("tmux")):
        with suppress(OSError, ValueError, subprocess.SubprocessError):
            asked = [tmux, "show-options", "-sv", "escape-time"]
            delay = int(subprocess.run(asked, capture_output=True, timeout=1).stdout)
            if delay > _QUICK_ESCAPE_MS:
                return (
                    f"tmux holds Esc back for {delay} ms. Cut with Ctrl+C, "
                    "or run: tmux set -s escape-time 10"
                )
    return ""
