"""The `midstream` command. A command's module is imported only when named, so help is quick."""

import sys
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from midstream.apps.printable import printable
from midstream.errors import MidstreamError

# Each has a module here, with a function of the module's name or else a Typer `app`.
_COMMANDS = {
    "chat": "Chat in the terminal.",
    "run": "Do one task.",
    "acp": "Be an editor's agent, over the Agent Client Protocol.",
    "mcp": "Be an MCP server, with one sandboxed run_code tool.",
    "serve": "Serve the agent: a web page, AG-UI over SSE, and a WebSocket.",
    "log": "List past conversations, the latest first.",
    "undo": "Take back the last task's changes to files.",
    "eval": "Measure success, steps, tokens, cost and time.",
    "learn": "Learn from past runs.",
    "explore": "Try out an environment, and keep what works as skills.",
    "train": "Teach a local model to call tools.",
    "doctor": "Report what the sandbox really allows, and what is set up.",
}
_STYLE: dict[str, Any] = {
    "rich_markup_mode": None,
    "pretty_exceptions_enable": False,
    "add_completion": False,
}


def _load(name: str) -> Any:
    home = "evaluate" if name == "eval" else name
    module = import_module(f"{__name__}.{home}")
    holder = typer.Typer(**_STYLE)
    if hasattr(module, "app"):
        holder.add_typer(module.app, name=name)
    else:
        holder.command(name, cls=getattr(module, "COMMAND_CLASS", None))(getattr(module, home))
    return typer.main.get_group(holder).commands[name]


class _Commands(TyperGroup):
    """Flags belong to commands, so the top-level help is short. Leading ones are handed on."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not (args and args[0] in ctx.help_option_names):
            args = self._command_first(args)
            if args[0] in self.commands:
                self.commands[args[0]] = _load(args[0])
        return super().parse_args(ctx, args)

    def _command_first(self, args: list[str]) -> list[str]:
        if args and args[0] in self.commands:
            return args
        flags = _load("chat").params
        valued = {name for flag in flags if not getattr(flag, "is_flag", 0) for name in flag.opts}
        at = 0
        while at < len(args) and args[at].startswith("-"):
            at += 2 if args[at] in valued else 1
        # A word that is nearly a command is taken for a typing mistake, and not for a task.
        if (
            at < len(args)
            and " " not in args[at]
            and get_close_matches(args[at], _COMMANDS, 1, 0.7)
        ):
            return [args[at], *args[:at], *args[at + 1 :]]
        return ["chat", *args]


app = typer.Typer(
    help="An agent that runs its code in a sandbox while the model is still writing it.",
    epilog='With no command, it opens the chat: midstream, or midstream "TASK". '
    "`midstream COMMAND --help` lists the flags.",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    **_STYLE,
)
for _name, _summary in _COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)  # It stands in until it is named.


def main() -> None:
    try:
        app(prog_name="midstream")
    except MidstreamError as error:
        print(f"midstream: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
