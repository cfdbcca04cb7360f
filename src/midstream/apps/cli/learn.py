"""`midstream learn`: get better from past runs."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from midstream.apps.settings import Settings, takes_settings

app = typer.Typer(help="Learn from past runs.", rich_markup_mode=None, no_args_is_help=True)


@app.command()
@takes_settings
def tools(
    files: Annotated[
        list[Path] | None,
        Option("--from", metavar="FILE", help="Mine these OpenAI-format messages, not our log."),
    ] = None,
    read_only: Annotated[
        list[str] | None,
        Option(metavar="PATTERN", help="Tools whose names match change nothing, as 'get_*'."),
    ] = None,
    min_support: Annotated[
        int, Option(min=2, metavar="N", help="How often a sequence must have been seen.")
    ] = 3,
    hide: Annotated[
        bool, Option("--hide", help="Hide each tool whose every call a function replaces.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Accept every function.")] = False,
    *,
    settings: Settings,
) -> None:
    """Turn repeated sequences of tool calls into functions in --toolbox DIR.

    It needs no model and runs no tool. --tools and --mcp say which tools only read, and
    --workspace narrows our log to one folder.
    """
    from midstream.apps.learn_tools import learn_tools

    learn_tools(settings, files or (), read_only or (), min_support, hide=hide, yes=yes)
