"""`midstream log`: past conversations."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from midstream.errors import MidstreamError
from midstream.util.plural import counted

if TYPE_CHECKING:
    from midstream.store.log import Log

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, typer.Argument(help="A conversation's id, or any unique start of it.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]
Store = Annotated[
    str | None,
    typer.Option(metavar="DIR|URL", help="Default: $MIDSTREAM_STORE, or the data folder."),
]

_SECONDS = {"h": 3_600, "d": 86_400, "w": 7 * 86_400}


def _log(context: typer.Context) -> "Log":
    from midstream.store.log import Log

    return Log(context.obj)


@app.callback(invoke_without_command=True)
def latest(
    context: typer.Context, limit: Limit = 20, json: AsJson = False, store: Store = None
) -> None:
    """List past conversations, the latest first. Or search, show, mark, export or delete them."""
    context.obj = store
    if context.invoked_subcommand is None:
        from midstream.apps.past import print_list

        print_list(_log(context), None, limit, as_json=json)


@app.command()
def search(context: typer.Context, text: str, limit: Limit = 20, json: AsJson = False) -> None:
    """List the conversations that mention some text."""
    from midstream.apps.past import print_list

    print_list(_log(context), text, limit, as_json=json)


@app.command()
def show(context: typer.Context, id: Id) -> None:
    """Show a conversation, statement by statement."""
    from midstream.apps.past import print_conversation

    print_conversation(_log(context), id)


@app.command()
def mark(
    context: typer.Context,
    id: Id,
    verdict: Annotated[Literal["good", "bad"], typer.Argument(case_sensitive=False)],
) -> None:
    """Say whether a conversation's last task was done well, for `midstream learn workflows`."""
    from midstream.apps.past import mark_conversation

    mark_conversation(_log(context), id, verdict)


@app.command()
def export(
    context: typer.Context,
    id: Id,
    format: Annotated[
        Literal["jsonl", "markdown", "notebook", "script"] | None,
        typer.Option(help="Default: by the output's suffix, or else jsonl."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")
    ] = None,
) -> None:
    """Write a conversation as JSON Lines, Markdown, a notebook or a Python script."""
    from midstream.apps.past import export_conversation

    export_conversation(_log(context), id, format, output)


@app.command()
def delete(
    context: typer.Context, ids: Annotated[list[str], typer.Argument(metavar="ID...")]
) -> None:
    """Delete conversations, with their saved variables."""
    log = _log(context)
    for id in dict.fromkeys([log.resolve(each) for each in ids]):
        log.delete(id)
        print(f"Deleted {id}.")


@app.command()
def prune(
    context: typer.Context,
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 30d, 12h or 8w.")],
) -> None:
    """Delete the conversations that have not been used for that long. It works on a full disk."""
    from midstream.store.upkeep import prune

    if not (
        age := re.fullmatch(
            r"(\d{1,6}) ?(h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?)", older_than.strip().lower()
        )
    ):
        raise MidstreamError(
            f"--older-than takes an age such as 30d, 12h or 8w, not {older_than!r}."
        )
    print(
        f"Deleted {counted(prune(context.obj, int(age[1]) * _SECONDS[age[2][0]]), 'conversation')}."
    )


@app.command()
def copy(
    context: typer.Context,
    to: Annotated[str, typer.Option(metavar="DIR|URL", help="The other store.")],
) -> None:
    """Copy each conversation, with its variables, to another store. Run it again to go on."""
    from midstream.store.log import Log
    from midstream.store.upkeep import copy_log

    copied = [was_copied for _, was_copied in copy_log(_log(context), Log(to))]
    left = len(copied) - sum(copied)
    print(f"Copied {counted(sum(copied), 'conversation')}. {left} were there already, or are open.")
