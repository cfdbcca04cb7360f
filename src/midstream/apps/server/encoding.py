"""JSON as the server sends it."""

from typing import Any

from pydantic_core import PydanticSerializationError, to_json
from starlette.responses import Response

from midstream.events import Event
from midstream.store.scrub import Scrubber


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
