"""`midstream undo`: take back file changes."""

from pathlib import Path
from typing import Annotated

import typer


def undo(
    workspace: Annotated[
        Path, typer.Option("--workspace", "-w", metavar="DIR", exists=True, file_okay=False)
    ] = Path(),
) -> None:
    """Take back the last task's changes to files. Run it again for the task before.

    Files that you have changed since are left alone. Exits with 1 unless all was taken back.
    """
    from midstream.apps.printable import printable
    from midstream.apps.wording import undo_text
    from midstream.store import undo

    report = undo.undo(workspace.resolve())
    print(printable(undo_text(report)))
    raise typer.Exit(0 if report and not (report.left_alone or report.not_covered) else 1)
