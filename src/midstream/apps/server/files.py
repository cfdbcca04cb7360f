"""The routes for a conversation's files."""

import asyncio
import os
import stat
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from midstream.apps.server.encoding import reply
from midstream.apps.server.refusal import Refusal
from midstream.util.files import explained, locate, opened_folder, read_file, write_file

_LARGEST_DOWNLOAD = 256 * 2**20
_MOST_ENTRIES = 2_000


async def listing(request: Request) -> Response:
    return reply(await asyncio.to_thread(_list_files, _folder(request)))


async def file(request: Request) -> Response:
    folder, path = _folder(request), request.path_params["path"]
    if request.method == "PUT":
        data = await request.body()
        folder.mkdir(parents=True, exist_ok=True)
        if request.headers.get("if-none-match") == "*" and os.path.lexists(
            folder / locate(folder, path)
        ):
            raise Refusal(412, f"{path} exists.")
        await asyncio.to_thread(write_file, folder, path, data)
        return Response(status_code=204)
    if request.method == "DELETE":
        await asyncio.to_thread(_remove, folder, path)
        return Response(status_code=204)
    data = await asyncio.to_thread(read_file, folder, path, _LARGEST_DOWNLOAD)
    return download(data, path.rpartition("/")[2])


def download(data: bytes, name: str) -> Response:
    """Model-written code chose the bytes, so a browser must never show them as one of our pages."""
    headers = {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
    return Response(data, media_type="application/octet-stream", headers=headers)


def _remove(workspace: Path, path: str) -> None:
    *parents, name = locate(workspace, path).split("/")
    with explained(path), opened_folder(workspace, parents) as folder:
        os.unlink(name, dir_fd=folder)


def _folder(request: Request) -> Path:
    folder: Path = request.app.state.hub.folder(request.path_params["id"])
    return folder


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
