"""JSON as the server sends it."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, to_json
from starlette.responses import Response

from midstream.apps.approvals import question
from midstream.events import ApprovalRequested, CallStarted, Event, TaskEnded
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.store.scrub import Scrubber

_MOST_ROWS = 10_000


def strict_json(value: Any) -> str:
    """What JSON cannot hold, such as NaN or half a surrogate pair, is sent as the log has it."""
    try:
        return to_json(value, inf_nan_mode="strings").decode()
    except PydanticSerializationError:
        return to_json(Scrubber().value(value)).decode()


def numbered(sequence: int, event: Event) -> dict[str, Any]:
    return {"sequence": sequence, **event.to_dict()}


def reply(value: Any, status: int = 200) -> Response:
    return Response(strict_json(value), status, media_type="application/json")


def displayed(sequence: int, event: Event) -> dict[str, Any]:
    """With its values as text too, since JavaScript rounds large numbers and reorders keys."""
    display: dict[str, Any] = {}
    if isinstance(event, CallStarted | ApprovalRequested):
        display["arguments"] = [[name, _as_text(value)] for name, value in event.arguments.items()]
    if isinstance(event, ApprovalRequested) and event.tool == REQUEST_ACCESS:
        display["question"] = question(event)
    if isinstance(event, TaskEnded):
        display["answer"] = _as_text(event.answer)
        display["table"] = _as_table(event.answer)
    return numbered(sequence, event) | ({"display": display} if display else {})


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    line = json.dumps(value, ensure_ascii=False, default=str)
    return line if len(line) <= 80 else json.dumps(value, ensure_ascii=False, default=str, indent=2)


def _as_table(rows: Any) -> dict[str, Any] | None:
    """A DataFrame that is given as the answer arrives as a list of flat records."""
    if not (isinstance(rows, list) and rows and isinstance(rows[0], dict)):
        return None
    cells = []
    for row in rows[:_MOST_ROWS]:
        if not (isinstance(row, dict) and list(row) == list(rows[0])):
            return None
        if any(isinstance(each, list | dict) for each in row.values()):
            return None
        cells.append([None if each is None else str(each) for each in row.values()])
    return {"columns": list(rows[0]), "rows": cells, "total": len(rows)}
