"""`midstream`, with no command: the chat."""

import sys
from typing import Annotated

import typer

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


@takes_settings
def chat(
    task: Annotated[
        list[str] | None, typer.Argument(help="The first message.", show_default=False)
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Chat in the terminal. This is what plain `midstream` does.

    In a pipe, it does the task as `midstream run` would, with the piped text attached.
    """
    message = " ".join(task or ())
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        if not message:
            raise MidstreamError('The chat needs a terminal. For one task: midstream run "TASK"')
        from midstream.apps.one_task import do_task

        raise typer.Exit(do_task(message, settings, attach_stdin=not sys.stdin.isatty()))
    if sys.platform == "win32":
        raise MidstreamError('On Windows the chat needs WSL. For one task: midstream run "TASK"')
    from midstream.apps.terminal.launch import open_chat

    raise typer.Exit(open_chat(settings, message))
