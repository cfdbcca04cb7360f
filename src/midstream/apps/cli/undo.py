"""`midstream undo`: take back file changes."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def undo(
    workspace: Annotated[
        Path, typer.Option("--workspace", "-w", metavar="DIR", exists=True, file_okay=False)
    ] = Path(),
    redo: Annotated[bool, typer.Option("--redo", help="Reverse the last undo.")] = False,
) -> None:
    """Take back the last task's changes to files. Run it again for the task before.

    Files that you have changed since are left alone, and what is removed goes to a trash for
    30 days. Exits with 1 unless all was taken back.
    """
    from midstream.apps.printable import printable
    from midstream.apps.wording import trash_text, undo_text
    from midstream.store import undo

    report = (undo.redo if redo else undo.undo)(workspace.resolve())
    print(printable(undo_text(report)) if report or not redo else "There is nothing to redo here.")
    if report.trash and not redo:
        print(printable(trash_text(report)), file=sys.stderr)
    raise typer.Exit(0 if report and report.is_complete else 1)
