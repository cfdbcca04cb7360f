"""What a client may tell a conversation, over its WebSocket or by POST."""

from typing import Annotated, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal

T = TypeVar("T")


class _Command(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Message(_Command):
    type: Literal["message"]
    text: str


class _Cut(_Command):
    type: Literal["cut"]
    note: str = ""


class _Approval(_Command):
    type: Literal["approval"]
    id: str
    approved: bool
    note: str = ""


_COMMANDS: TypeAdapter[_Message | _Cut | _Approval] = TypeAdapter(
    Annotated[_Message | _Cut | _Approval, Field(discriminator="type")]
)


def parse(shape: TypeAdapter[T], data: bytes, what: str) -> T:
    try:
        return shape.validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        fault = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise Refusal(400, f"This is not {what}. {fault[:300]}.") from None


async def obey(hub: Hub, hosted: Hosted, data: bytes) -> int | None:
    """For a message, returns the number of its task's first event."""
    match parse(_COMMANDS, data, "a command"):
        case _Message(text=text):
            return await hub.send(hosted, text)
        case _Cut(note=note):
            await hosted.cut(note)
        case _Approval(id=id, approved=approved, note=note):
            if not hosted.answer(id, approved, note):
                raise Refusal(409, "No call is waiting for that approval.")
    return None
