"""`midstream doctor`: check the set-up."""

from typing import Annotated

import typer

from midstream.apps.settings import Settings, takes_settings


@takes_settings
def doctor(
    live: Annotated[
        bool, typer.Option("--live", help="Also hold one small conversation with the model.")
    ] = False,
    *,
    settings: Settings,
) -> None:
    """Report what the sandbox really allows, and what is set up. Exits with 1 on a problem."""
    from midstream.apps.checkup import check_up

    raise typer.Exit(0 if check_up(settings, live) else 1)
