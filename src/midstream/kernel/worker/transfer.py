"""Packs and unpacks values in the kernel. Large parts go through a folder that the host shares."""

from __future__ import annotations

import base64
import io
import mmap
import os
import sys
from typing import Any

from .exact import Packer, Unpacker, Write
from .plain import simplify


def folder() -> str | None:
    """`None` under a launcher and in Jupyter, where everything goes through the pipe."""
    path: str | None = getattr(sys.modules[__package__], "TRANSFER", None)
    if path:
        os.makedirs(path, exist_ok=True)
    return path


def store(write: Write) -> dict[str, str]:
    if not (path := folder()):
        write(buffer := io.BytesIO())
        return {"data": base64.b64encode(buffer.getvalue()).decode()}
    name = os.urandom(16).hex()
    with open(os.path.join(path, name), "xb") as file:
        write(file)
    return {"file": name}


def fetch(at: dict[str, str]) -> Any:
    if "data" in at:
        return base64.b64decode(at["data"])
    with open(path := os.path.join(folder() or "", at["file"]), "rb") as file:
        os.unlink(path)
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)


def as_data(value: Any) -> Any:
    if isinstance(value, (tuple, range)):
        return list(value)
    plain = getattr(value, "to_pydatetime", None) if type(value).__name__ == "Timestamp" else None
    return plain() if plain else simplify(value)


pack, unpack = Packer(store, as_data).pack, Unpacker(fetch).unpack
