"""The `midstream` command. Commands import the runtime only when run, so that help is quick."""

import sys

import typer

from midstream.apps.cli import acp, chat, doctor, learn, log, mcp, run, serve, undo
from midstream.apps.printable import printable
from midstream.errors import MidstreamError

app = typer.Typer(
    help="An agent that runs its code in a sandbox while the model is still writing it.",
    epilog="With no command, it opens the chat. `midstream COMMAND --help` lists the flags.",
    cls=chat.ChatByDefault,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(chat.chat)
app.command()(run.run)
app.command()(acp.acp)
app.command()(mcp.mcp)
app.command()(serve.serve)
app.add_typer(log.app, name="log")
app.command()(undo.undo)
app.add_typer(learn.app, name="learn")
app.command()(doctor.doctor)


def main() -> None:
    try:
        app(prog_name="midstream")
    except MidstreamError as error:
        print(f"midstream: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
