"""The routes under `/conversations`."""

import asyncio
import os
import stat
from collections import deque
from contextlib import aclosing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.websockets import WebSocket, WebSocketDisconnect

from midstream.apps.server.commands import obey
from midstream.apps.server.encoding import numbered, strict_json
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal, whole_number
from midstream.errors import MidstreamError
from midstream.store.files import opened_folder, read_file, write_file

SUBPROTOCOL = "midstream"
_LARGEST_DOWNLOAD = 256 * 2**20
_MOST_ENTRIES = 2_000
_GOING_AWAY = 1001


def reply(value: Any, status: int = 200) -> Response:
    return Response(strict_json(value), status, media_type="application/json")


async def conversations(request: Request) -> Response:
    hub, limit = _hub(request), _number(request, "limit", 100)
    listed = [
        {
            "id": id,
            "title": each.title,
            "model": each.model,
            "status": each.status,
            "created": each.created,
            "updated": each.updated,
            "usage": asdict(each.usage),
        }
        for id, each in list(hub.summaries(hub.root).items())[:limit]
    ]
    return reply({"conversations": listed})


async def events(request: Request) -> Response:
    feed = _hosted(request).feed
    if feed.id is None:
        raise Refusal(404, "There is no such conversation. GET /conversations lists them.")
    return reply({"events": [numbered(*each) for each in feed.page(_number(request, "after", 0))]})


async def command(request: Request) -> Response:
    sequence = await obey(_hub(request), _hosted(request), await request.body())
    return reply({} if sequence is None else {"sequence": sequence}, 202)


async def socket(client: WebSocket) -> None:
    hosted, after = _hosted(client), _number(client, "after", 0)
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
    async with aclosing(hosted.feed.follow(after)) as batches:
        async for batch in batches:
            for each in batch:
                await client.send_text(strict_json(numbered(*each)))
    await client.close(_GOING_AWAY, "The server is shutting down.")


async def _take_commands(client: WebSocket, hosted: Hosted) -> None:
    while (message := await client.receive())["type"] == "websocket.receive":
        try:
            data = message.get("bytes") or (message.get("text") or "").encode()
            await obey(_hub(client), hosted, data)
        except MidstreamError as error:
            status = error.status if isinstance(error, Refusal) else 503
            refusal = {"type": "command_refused", "status": status, "error": str(error)}
            await client.send_text(strict_json(refusal))


async def files(request: Request) -> Response:
    return reply(await asyncio.to_thread(_list_files, _folder(request)))


async def file(request: Request) -> Response:
    folder, path = _folder(request), request.path_params["path"]
    if request.method == "PUT":
        data = await request.body()
        folder.mkdir(parents=True, exist_ok=True)
        await asyncio.to_thread(write_file, folder, path, data)
        return Response(status_code=204)
    data = await asyncio.to_thread(read_file, folder, path, _LARGEST_DOWNLOAD)
    # Model-written code chose the bytes, so a browser must never show them as one of our pages.
    name = quote(path.rpartition("/")[2], safe="")
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{name}"}
    return Response(data, media_type="application/octet-stream", headers=headers)


def _list_files(workspace: Path) -> dict[str, Any]:
    """Regular files, the shallowest first. Links and hidden names are left out."""
    found: list[dict[str, Any]] = []
    folders: deque[tuple[str, ...]] = deque([()])
    room = _MOST_ENTRIES
    while folders and room >= 0:
        names = folders.popleft()
        with suppress(OSError), opened_folder(workspace, names) as at, os.scandir(at) as entries:
            for entry in entries:
                if (room := room - 1) < 0:
                    break
                if entry.name.startswith(".") or entry.name == "__pycache__":
                    continue
                path, status = (*names, entry.name), entry.stat(follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode):
                    folders.append(path)
                elif stat.S_ISREG(status.st_mode):
                    found.append(
                        {"path": "/".join(path), "size": status.st_size, "updated": status.st_mtime}
                    )
    return {"files": sorted(found, key=lambda each: each["path"]), "complete": room >= 0}


def _hub(connection: HTTPConnection) -> Hub:
    hub: Hub = connection.app.state.hub
    return hub


def _hosted(connection: HTTPConnection) -> Hosted:
    return _hub(connection).get(connection.path_params["id"])


def _folder(request: Request) -> Path:
    return _hub(request).folder(request.path_params["id"])


def _number(connection: HTTPConnection, name: str, default: int) -> int:
    return whole_number(connection.query_params.get(name, str(default)), name)
