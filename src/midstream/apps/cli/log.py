"""`midstream log`: past conversations."""

from pathlib import Path
from typing import Annotated, Literal

import typer

app = typer.Typer(rich_markup_mode=None)

Id = Annotated[str, typer.Argument(help="A conversation's id, or any unique start of it.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, help="How many to list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON Lines.")]


@app.callback(invoke_without_command=True)
def latest(context: typer.Context, limit: Limit = 20, json: AsJson = False) -> None:
    """List past conversations, the latest first. Or search, show, mark, export or delete them."""
    if context.invoked_subcommand is None:
        from midstream.apps.past import print_list

        print_list(None, limit, as_json=json)


@app.command()
def search(text: str, limit: Limit = 20, json: AsJson = False) -> None:
    """List the conversations that mention some text."""
    from midstream.apps.past import print_list

    print_list(text, limit, as_json=json)


@app.command()
def show(id: Id) -> None:
    """Show a conversation, statement by statement."""
    from midstream.apps.past import print_conversation

    print_conversation(id)


@app.command()
def mark(
    id: Id, verdict: Annotated[Literal["good", "bad"], typer.Argument(case_sensitive=False)]
) -> None:
    """Say whether a conversation's last task was done well, for `midstream learn workflows`."""
    from midstream.apps.past import mark_conversation

    mark_conversation(id, verdict)


@app.command()
def export(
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

    export_conversation(id, format, output)


@app.command()
def delete(ids: Annotated[list[str], typer.Argument(metavar="ID...")]) -> None:
    """Delete conversations, with their saved variables."""
    from midstream.store.log import Log

    log = Log()
    for id in dict.fromkeys([log.resolve(each) for each in ids]):
        log.delete(id)
        print(f"Deleted {id}.")
