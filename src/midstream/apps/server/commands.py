"""What a client may tell a conversation, over its WebSocket or by POST, and what each does."""

import asyncio
from dataclasses import asdict
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from midstream import Conversation
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal
from midstream.apps.wording import undo_text
from midstream.events import Steered, TaskStarted
from midstream.messages import Image
from midstream.runtime.rewinding import turns_of
from midstream.store import undo
from midstream.store.scrub import Scrubber
from midstream.tools.approval import Allow, Answer

T = TypeVar("T")
Outcome = dict[str, Any]

_PREVIEW_ROWS = 200


class Command(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    key: Annotated[str, Field(max_length=200, pattern=r"^[ -~]*$")] = ""
    """The client's own name for this command. A repeat gets the same outcome, and does nothing."""

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        raise NotImplementedError

    async def outcome_since(self, hosted: Hosted, after: int) -> Outcome | None:
        """What came of it on a server that then died. `None` means that it is safe to run again."""
        return None


class Picture(BaseModel):
    media_type: Literal["image/png", "image/jpeg", "image/gif", "image/webp"]
    data: str


class Message(Command):
    type: Literal["message"] = "message"
    text: str
    images: list[Picture] = []
    when_busy: Literal["refuse", "correct", "replace"] = "refuse"

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        if self.when_busy == "correct" and self.text.strip() and await hosted.correct(self.text):
            return {}
        if self.when_busy != "refuse":
            await hosted.end_task()
        images = [Image(each.media_type, each.data) for each in self.images]
        return {"sequence": await hub.send(hosted, self.text, images)}

    async def outcome_since(self, hosted: Hosted, after: int) -> Outcome | None:
        said = Scrubber().text(self.text).strip()
        while page := await hosted.feed.page(after):
            for after, event in page:
                match event:
                    case TaskStarted(text, roles=()) if text.strip() == said:
                        return {"sequence": after}
                    case Steered(text) if text.strip() == said:
                        return {}
        return None


class Cut(Command):
    type: Literal["cut"]
    note: str = ""

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        await hosted.cut(self.note)
        return {}


class Approval(Command):
    type: Literal["approval"] = "approval"
    id: str
    approved: bool
    note: str = ""
    lasts: Literal["once", "conversation"] = "once"

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        verdict = self.approved or self.note or False
        answer: Answer = Allow.CONVERSATION if self.approved and self.lasts != "once" else verdict
        if hosted.answer(self.id, answer):
            return {}
        if hosted.busy or not await asyncio.to_thread(hosted.feed.is_waiting):
            raise Refusal(409, "No call is waiting for that approval.")
        return {"sequence": await hub.send(hosted, "", approvals={self.id: verdict})}


class Rewind(Command):
    type: Literal["rewind"]
    to: int
    """The number of a task's first event."""

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        async def work(chat: Conversation) -> Outcome:
            turns = [each.sequence for each in await asyncio.to_thread(turns_of, hub.log, chat.id)]
            if self.to not in turns:
                raise Refusal(404, "No task that still stands begins with that event.")
            return {"detail": (await chat.rewind(len(turns) - turns.index(self.to))).detail}

        return await hub.use(hosted, work)


class Fork(Command):
    type: Literal["fork"]
    into: str
    """The new conversation's id."""

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        other = await hub.get(self.into)
        id, is_new = await other.feed.locate()
        if not is_new:
            raise Refusal(409, "There is already a conversation with that id.")

        async def work(chat: Conversation) -> Outcome:
            async with chat.fork(other.folder, id=id):
                title = (await asyncio.to_thread(hub.log.summary, chat.id)).title
                await asyncio.to_thread(hub.log.rename, id, f"Branch of {title}")
            return {"id": other.folder.name}

        return await hub.use(hosted, work)


class Undo(Command):
    type: Literal["undo"]

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        async def work(chat: Conversation) -> Outcome:
            report = await asyncio.to_thread(undo.undo, hosted.folder)
            if report.restored or report.removed:
                said = "I undid a task's changes to files. Variables are as they were."
                chat.steer(f"{said}\n{undo_text(report)}")
            lists = ("restored", "removed", "left_alone", "not_covered")
            return {name: paths for name, paths in asdict(report).items() if name in lists}

        return await hub.use(hosted, work)

    async def outcome_since(self, hosted: Hosted, after: int) -> Outcome:
        """A second undo would take back another task."""
        return {"detail": "The server stopped during this undo. Check the files."}


class Inspect(Command):
    type: Literal["inspect"] = "inspect"
    name: str = ""
    """The variable to preview. Without one, all are listed."""

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        async def work(chat: Conversation) -> Outcome:
            if self.name:
                return {"table": await chat._preview(self.name, _PREVIEW_ROWS)}
            return {"variables": await chat.variables()}

        return await hub.use(hosted, work)


class Close(Command):
    type: Literal["close"] = "close"

    async def run(self, hub: Hub, hosted: Hosted) -> Outcome:
        await hosted.end_task()
        hosted.rest()
        if hosted.owner:
            await asyncio.wait([hosted.owner])
        return {}


_COMMANDS: TypeAdapter[Command] = TypeAdapter(
    Annotated[
        Message | Cut | Approval | Rewind | Fork | Undo | Inspect | Close,
        Field(discriminator="type"),
    ]
)


def parse(shape: TypeAdapter[T], data: bytes, what: str) -> T:
    try:
        return shape.validate_json(data.removeprefix(b"\xef\xbb\xbf"))
    except ValidationError as error:
        first = error.errors()[0]
        fault = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise Refusal(400, f"This is not {what}. {fault[:300]}.") from None


def read_command(data: bytes) -> Command:
    return parse(_COMMANDS, data, "a command")
