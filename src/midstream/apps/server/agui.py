"""`POST /agui`: a task as an AG-UI run, over server-sent events."""

import hashlib
import json
import re
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack, aclosing, suppress

from ag_ui.core import (
    AssistantMessage,
    DataSource,
    DeveloperMessage,
    ImagePart,
    RunAgentInput,
    SystemMessage,
    TextPart,
    UserMessage,
)
from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import StreamingResponse

from midstream.apps.server.agui_events import INTERRUPT, Translator
from midstream.apps.server.commands import Approval, Message, Picture, parse
from midstream.apps.server.courier import Courier
from midstream.apps.server.encoding import strict_json
from midstream.apps.server.feed import Feed
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal
from midstream.events import ApprovalRequested
from midstream.text import join
from midstream.tools.results import IMAGE_TYPES

Position = tuple[int, int]
"""An event's number in the log, and which of the AG-UI events that it gave. This is an SSE id."""

_INPUT = TypeAdapter(RunAgentInput)
_POSITION = re.compile(r"([0-9]{1,15})\.([0-9]{1,6})")
_INTERRUPT_ID = re.compile(INTERRUPT + "([0-9]{1,15})")


async def run(request: Request) -> StreamingResponse:
    hub: Hub = request.app.state.hub
    asked = parse(_INPUT, await request.body(), "a RunAgentInput")
    if not asked.thread_id:
        raise Refusal(400, "The threadId is empty. Give each conversation its own.")
    hosted, seen, courier = await hub.get(asked.thread_id), (0, 0), request.app.state.courier
    if last_id := request.headers.get("last-event-id"):
        seen = _position(last_id)
    if (begins := await _resume(courier, hosted, asked)) is None:
        begins = await (_rejoin(hosted.feed, seen) if last_id else _start(courier, hosted, asked))
    return StreamingResponse(
        _stream(hosted, Translator(asked.thread_id, asked.run_id), begins, seen),
        media_type="text/event-stream",
        headers={"x-accel-buffering": "no"},
    )


def _position(text: str) -> Position:
    if not (match := _POSITION.fullmatch(text)):
        raise Refusal(400, "Last-Event-ID takes the id of an event, such as 42.0.")
    return int(match[1]), int(match[2])


async def _rejoin(feed: Feed, seen: Position) -> int:
    if (start := await feed.task_start(seen[0])) is None:
        raise Refusal(404, "This thread has no run with that event. Leave out Last-Event-ID.")
    return start


async def _resume(courier: Courier, hosted: Hosted, asked: RunAgentInput) -> int | None:
    """Answer the interrupt, and return the number that the continuing run begins at."""
    begins = None
    for entry in asked.resume or ():
        if match := _INTERRUPT_ID.fullmatch(entry.interrupt_id):
            match await hosted.feed.page(int(match[1]) - 1):
                case [(sequence, ApprovalRequested(id)), *_] if sequence == int(match[1]):
                    said = entry.payload if isinstance(entry.payload, dict) else {}
                    approved = entry.status == "resolved" and said.get("approved") is True
                    answer = Approval(
                        key=id, id=id, approved=approved, note=str(said.get("note") or "")
                    )
                    begins = sequence + 1
                    # If it was answered or withdrawn, the stream will show that.
                    with suppress(Refusal):
                        begins = (await courier.deliver(hosted, answer)).get("sequence", begins)
    return begins


async def _start(courier: Courier, hosted: Hosted, asked: RunAgentInput) -> int:
    last = asked.messages[-1] if asked.messages else None
    if not isinstance(last, UserMessage):
        raise Refusal(400, "The last of the messages must be the user's: it is the task.")
    run = hashlib.sha256(json.dumps([asked.run_id, last.id, _text(last)]).encode()).hexdigest()
    images = [
        Picture.model_validate({"media_type": part.source.mime_type, "data": part.source.value})
        for part in last.content
        if isinstance(part, ImagePart)
        and isinstance(part.source, DataSource)
        and part.source.mime_type in IMAGE_TYPES
    ]
    task = _text(last).strip() or ("Look at this." if images else "")
    background = _background(asked, is_new=(await hosted.feed.locate())[1])
    # The official client's abortRun() only hangs up, so a run that nobody reads gives way.
    message = Message(
        key=run,
        text=task and join(task, background),
        images=images,
        when_busy="refuse" if hosted.streams or hosted.is_asking else "replace",
    )
    return int((await courier.deliver(hosted, message))["sequence"])


def _text(message: UserMessage | AssistantMessage | SystemMessage | DeveloperMessage) -> str:
    if isinstance(message.content, list):
        return "\n".join(part.text for part in message.content if isinstance(part, TextPart))
    return message.content or ""


def _background(asked: RunAgentInput, *, is_new: bool) -> str:
    """The run's context and, for a thread that we have no history of, its earlier messages."""
    context = "\n".join(f"{each.description}: {each.value}" for each in asked.context or ())
    earlier = "\n".join(
        f"{each.role}: {_text(each)}"
        for each in (asked.messages[:-1] if is_new else ())
        if isinstance(each, UserMessage | AssistantMessage | SystemMessage | DeveloperMessage)
    )
    return join(context and f"Context:\n{context}", earlier and f"Earlier messages:\n{earlier}")


async def _stream(
    hosted: Hosted, translator: Translator, begins: int, seen: Position
) -> AsyncGenerator[str, None]:
    """The task is translated from its start, as what is open at any point depends on all of it."""
    start, begun = await hosted.feed.task_start(begins) or begins, False
    async with AsyncExitStack() as stack:
        hosted.streams += 1
        stack.callback(lambda: setattr(hosted, "streams", hosted.streams - 1))
        batches = await stack.enter_async_context(aclosing(hosted.feed.follow(start - 1)))
        async for batch in batches:
            frames = []
            for sequence, event in batch:
                opening = translator.begin_run() if sequence >= begins and not begun else []
                begun = sequence >= begins
                frames += [
                    f"id: {sequence}.{index}\ndata: {strict_json(each)}\n\n"
                    for index, each in enumerate(opening + translator.translate(sequence, event))
                    if begun and (sequence, index) > seen
                ]
                if begun and translator.run_over:
                    yield "".join(frames)
                    return
            if frames or not batch:
                yield "".join(frames) or ": keep-alive\n\n"
