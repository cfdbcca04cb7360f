"""`midstream`, with no command: the chat."""

import sys
from typing import Any

import typer
from typer.core import TyperGroup

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


class ChatByDefault(TyperGroup):
    """Flags belong to commands, so the top-level help is short. Leading ones are handed on."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] in ctx.help_option_names:
            return super().parse_args(ctx, args)
        flags = self.commands["chat"].params
        valued = {name for flag in flags if not getattr(flag, "is_flag", 0) for name in flag.opts}
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 2 if args[at] in valued else 1
        if at < len(args) and (at == 0 or args[at] in self.commands):
            return super().parse_args(ctx, [args[at], *args[:at], *args[at + 1 :]])
        return super().parse_args(ctx, ["chat", *args])


@takes_settings
def chat(*, settings: Settings) -> None:
    """Chat in the terminal. This is what plain `midstream` does."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise MidstreamError('The chat needs a terminal. For one task: midstream run "TASK"')
    if sys.platform == "win32":
        raise MidstreamError('On Windows the chat needs WSL. For one task: midstream run "TASK"')
    from midstream.apps.terminal.launch import open_chat

    raise typer.Exit(open_chat(settings))
