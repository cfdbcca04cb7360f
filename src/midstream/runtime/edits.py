"""Applies a reply's SEARCH/REPLACE blocks."""

import asyncio

from midstream.events import CallRefused
from midstream.reply.pieces import Edit, EditSearch
from midstream.runtime.builtins import EDIT_FILE
from midstream.runtime.calls import Calls, Cancelled, Denied, require_approval
from midstream.runtime.context import Scope, new_id
from midstream.runtime.feedback import Report, Stop
from midstream.tools.edit import EditError, apply_edit, check_search


async def edit(
    scope: Scope, piece: Edit | EditSearch, calls: Calls, reports: list[Report]
) -> Stop | None:
    """Apply an edit or, given its first half, cut the reply if it cannot match."""
    try:
        if isinstance(piece, EditSearch):
            await asyncio.to_thread(check_search, scope.workspace, piece.path, piece.search)
            return None
        if piece.terminated and scope.needs_approval(EDIT_FILE):
            search, *rest = piece.sections
            arguments = {"path": piece.path, "search": search, "replace": "=======\n".join(rest)}
            await calls.stoppable(require_approval(scope, EDIT_FILE.name, arguments, new_id()))
        await calls.stoppable(scope.before_effects())
        edited = await asyncio.to_thread(
            apply_edit, scope.workspace, piece.path, piece.sections, piece.terminated
        )
    except EditError as error:
        message = f"{error}\nThis edit was not made."
        scope.emit(CallRefused(EDIT_FILE.name, error.cause, message))
        reports.append(Report(message, failed=True))
        return Stop("error")
    except Denied as denied:
        reports.append(Report(str(denied), failed=True))
        return Stop("refused")
    except Cancelled:
        reports.append(Report("This edit was not made.", failed=True))
        return None
    scope.emit(edited)
    reports.append(Report(f"Edited {edited.path}."))
    return None
