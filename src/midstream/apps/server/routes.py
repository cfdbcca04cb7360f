"""The routes under `/conversations`, apart from those for files."""

import asyncio
import json
from contextlib import aclosing, suppress
from dataclasses import asdict
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from midstream.apps.past import EXPORTS, SUFFIXES
from midstream.apps.server.commands import Close, Command, Inspect, Outcome, parse, read_command
from midstream.apps.server.encoding import displayed, numbered, reply, strict_json
from midstream.apps.server.files import download
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal, whole_number
from midstream.errors import MidstreamError
from midstream.store.log import Summary

SUBPROTOCOL = "midstream"
_GOING_AWAY = 1001


class _Change(BaseModel):
    title: Annotated[str, Field(pattern=r"\S", max_length=200)]


async def about(request: Request) -> Response:
    return reply({**_hub(request).about, "max_body_bytes": request.app.state.max_body_bytes})


async def conversations(request: Request) -> Response:
    hub, search = _hub(request), request.query_params.get("search", "").strip()
    offset, limit = _number(request, "offset", 0), _number(request, "limit", 100)
    found = list((await asyncio.to_thread(hub.summaries, hub.root, search)).items())
    listed = [_listed(*each) for each in found[offset : offset + limit]]
    return reply(
        {"conversations": listed} | ({"more": True} if len(found) > offset + limit else {})
    )


async def conversation(request: Request) -> Response:
    hub, hosted = _hub(request), await _existing(request)
    id = str(hosted.feed.id)
    if request.method == "DELETE":
        await _deliver(request, hosted, Close())
        await hub.delete(hosted)
        await request.app.state.courier.forget(hosted)
        return Response(status_code=204)
    if request.method == "PATCH":
        change = parse(TypeAdapter(_Change), await request.body(), "a change")
        await asyncio.to_thread(hub.log.rename, id, change.title)
    return reply(_listed(hosted.folder.name, await asyncio.to_thread(hub.log.summary, id)))


async def export(request: Request) -> Response:
    hosted, format = await _existing(request), request.query_params.get("format", "jsonl")
    if format not in EXPORTS:
        raise Refusal(400, f"format is one of {', '.join(EXPORTS)}.")
    logged = await asyncio.to_thread(_hub(request).log.events, str(hosted.feed.id))
    suffix = next((each for each, name in SUFFIXES.items() if name == format), ".jsonl")
    text = await asyncio.to_thread(EXPORTS[format], logged)
    return download(text.encode(), hosted.folder.name + suffix)


async def variables(request: Request) -> Response:
    asked = Inspect(name=request.path_params.get("name", ""))
    return reply(await _deliver(request, await _existing(request), asked))


async def events(request: Request) -> Response:
    page = await (await _existing(request)).feed.page(_number(request, "after", 0))
    return reply({"events": [numbered(*each) for each in page]})


async def command(request: Request) -> Response:
    hosted, told = await _hosted(request), read_command(await request.body())
    return reply(await _deliver(request, hosted, told), 202)


async def socket(client: WebSocket) -> None:
    hosted, after = await _hosted(client), _number(client, "after", 0)
    await client.accept(SUBPROTOCOL if SUBPROTOCOL in client.scope["subprotocols"] else None)
    halves = [
        asyncio.create_task(_send_events(client, hosted, after)),
        asyncio.create_task(_take_commands(client, hosted)),
    ]
    try:
        done, _ = await asyncio.wait(halves, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for half in halves:
            half.cancel()
    for half in done:
        with suppress(WebSocketDisconnect):
            half.result()


async def _send_events(client: WebSocket, hosted: Hosted, after: int) -> None:
    encode = displayed if client.query_params.get("display") else numbered
    async with aclosing(hosted.feed.follow(after)) as batches:
        async for batch in batches:
            for each in batch:
                await client.send_text(strict_json(encode(*each)))
            if not batch and client.query_params.get("heartbeat"):  # A page cannot see pings.
                await client.send_text(json.dumps({"type": "heartbeat"}))
    await client.close(_GOING_AWAY, "The server is shutting down.")


async def _take_commands(client: WebSocket, hosted: Hosted) -> None:
    while (message := await client.receive())["type"] == "websocket.receive":
        try:
            data = message.get("bytes") or (message.get("text") or "").encode()
            await _deliver(client, hosted, read_command(data))
        except MidstreamError as error:
            status = error.status if isinstance(error, Refusal) else 503
            refusal = {"type": "command_refused", "status": status, "error": str(error)}
            await client.send_text(strict_json(refusal))


def _listed(id: str, each: Summary) -> dict[str, Any]:
    named = {
        name: getattr(each, name) for name in ("title", "model", "status", "created", "updated")
    }
    return {"id": id, **named, "usage": asdict(each.usage)}


async def _deliver(connection: HTTPConnection, hosted: Hosted, told: Command) -> Outcome:
    outcome: Outcome = await connection.app.state.courier.deliver(hosted, told)
    return outcome


def _hub(connection: HTTPConnection) -> Hub:
    hub: Hub = connection.app.state.hub
    return hub


async def _hosted(connection: HTTPConnection) -> Hosted:
    return await _hub(connection).get(connection.path_params["id"])


async def _existing(connection: HTTPConnection) -> Hosted:
    hosted = await _hosted(connection)
    if (await hosted.feed.locate())[1]:
        raise Refusal(404, "There is no such conversation. GET /conversations lists them.")
    return hosted


def _number(connection: HTTPConnection, name: str, default: int) -> int:
    return whole_number(connection.query_params.get(name, str(default)), name)
