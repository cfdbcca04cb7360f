"""`midstream run`: one task."""

from typing import Annotated

import typer

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


@takes_settings
def run(
    task: Annotated[
        str,
        typer.Argument(
            help="What to do, or - to read it from standard input. An --env may have its own.",
            show_default=False,
        ),
    ] = "",
    stdin: Annotated[
        str | None,
        typer.Argument(
            metavar="[-]", help="Attach standard input to the task.", show_default=False
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print events, as JSON Lines.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    *,
    settings: Settings,
) -> None:
    """Do one task. The answer goes to stdout, and progress to stderr.

    With --learn and --skills, it also keeps the workflow, if the model judges it well done.
    Exits with 0 if the task was answered, 1 if not, and 2 if it could not start.
    """
    if stdin not in (None, "-"):
        raise MidstreamError(f'{stdin!r} is one argument too many. Put the task in "quotes".')
    from midstream.apps.one_task import do_task

    options = {"as_events": json, "quiet": quiet, "attach_stdin": bool(stdin)}
    raise typer.Exit(do_task(task, settings, **options))
