"""`midstream`, with no command: the chat."""

import sys
from typing import Any

import typer
from typer.core import TyperGroup

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


class ChatByDefault(TyperGroup):
    """The flags belong to `chat`, so the top-level help is a short list of commands."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args or (args[0].startswith("-") and args[0] not in ctx.help_option_names):
            args = ["chat", *args]
        return super().parse_args(ctx, args)


@takes_settings
def chat(context: typer.Context, *, settings: Settings) -> None:
    """Chat in the terminal. This is what plain `midstream` does."""
    if context.args:
        word = context.args[0]
        if word in getattr(context.find_root().command, "commands", ()):
            raise MidstreamError(f"Put flags after the command: midstream {word} --FLAG ...")
        raise MidstreamError(f"The chat takes only flags. For one task: midstream run {word!r}")
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise MidstreamError('The chat needs a terminal. For one task: midstream run "TASK"')
    if sys.platform == "win32":
        raise MidstreamError('On Windows the chat needs WSL. For one task: midstream run "TASK"')
    from midstream.apps.terminal.launch import open_chat

    raise typer.Exit(open_chat(settings))
