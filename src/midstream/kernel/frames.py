"""Checks what a kernel sends. The model's code can write anything there."""

import json
from types import NoneType
from typing import Any

Frame = dict[str, Any]

MAX_DEPTH = 100
MAX_TEXT = 10_000
"""Characters in an error, a shape or a reason."""
PNG = "iVBORw0KGgo"
"""How its signature starts in base64."""

SUPERVISOR: dict[str, dict[str, tuple[type, ...]]] = {
    "ready": {"adopts": (bool,)},
    "output": {"text": (str,)},
    "died": {"code": (int,), "standby": (bool,)},
}
WORKER: dict[str, dict[str, tuple[type, ...]]] = {
    "reply": {"request": (int,)},
    "call": {
        "id": (int,),
        "block": (int,),
        "statement": (str,),
        "name": (str,),
        "arguments": (dict,),
        "early": (bool,),
        "reentrant": (bool,),
    },
    "take": {"id": (int,)},
    "cancel": {"id": (int,)},
    "table": {"columns": (list,), "rows": (list,), "total": (int,)},
    "image": {"data": (str,), "path": (str, NoneType)},
}
OUTCOME = {
    "status": (str,),
    "error": (str, NoneType),
    "shapes": (dict, NoneType),
    "recovery": (str, NoneType),
}
REPLIES: dict[str, Any] = {
    "ping": {},
    "run": OUTCOME,
    "finish": OUTCOME,
    "checkpoint": {"standby": (int,), "obstacle": (str,), "connections": (bool,)},
    "closed_files": {"lost": (dict,)},
    "flush": {"recovery": (str,)},
    "exit": {},
    "variables": {"shapes": (dict,)},
    "values": {"shapes": (dict,)},
    "preview": {"shapes": (dict,)},
    "warm": {"imported": (list,), "name": (str,), "fonts": (str,), "bytecode": (str,)},
    "inspect": {"faults": (list,), "harmless": (bool,)},
    "save": {"data": (str,), "lost": (dict,), "files": (list,)},
    "put": {"shapes": (dict,), "lost": (dict,)},
    "get": {"packed": (list,), "error": (str,)},
    "load": {"lost": (dict,)},
}


class InvalidFrame(Exception):
    """Something that no sound kernel sends."""


def read(line: bytes, kinds: dict[str, dict[str, tuple[type, ...]]]) -> Frame:
    try:
        frame = json.loads(line.decode("ascii"))
        if b"\\ud" in line or b"\\uD" in line:  # A lone surrogate could not be stored or shown.
            frame = json.loads(json.dumps(frame, ensure_ascii=False).encode(errors="replace"))
        fields = kinds[frame["type"]]
    except (ValueError, RecursionError, TypeError, KeyError):
        raise InvalidFrame from None
    check(frame, fields)
    level = [frame]
    for _ in range(MAX_DEPTH):
        parts = (part for item in level for part in (item.values() if type(item) is dict else item))
        if not (level := [part for part in parts if type(part) in (dict, list)]):
            return dict(frame)
    raise InvalidFrame


def check(frame: Frame, fields: dict[str, tuple[type, ...]]) -> None:
    if any(type(frame.get(name)) not in kinds for name, kinds in fields.items()):
        raise InvalidFrame


def check_table(preview: Frame) -> None:
    check(preview, WORKER["table"])
    rows = [preview["columns"], *preview["rows"]]
    if not all(type(row) is list and all(type(x) in (str, NoneType) for x in row) for row in rows):
        raise InvalidFrame
    if None in preview["columns"]:
        raise InvalidFrame


def check_reply(frame: Frame, command: str) -> None:
    """Check a reply against the command that it answers, and cut its texts to size."""
    check(frame, REPLIES[command])
    for name in REPLIES[command].keys() & {"shapes", "lost"}:
        texts = frame.get(name) or {}
        if not all(type(text) is str for text in texts.values()):
            raise InvalidFrame
        frame[name] = {key[:MAX_TEXT]: text[:MAX_TEXT] for key, text in texts.items()}
    for name in REPLIES[command].keys() & {"error", "obstacle", "recovery"}:
        frame[name] = (frame.get(name) or "")[:MAX_TEXT]
    if "status" in REPLIES[command] and frame["status"] not in ("done", "failed", "halted"):
        raise InvalidFrame
    if command == "checkpoint" and not (frame["standby"] == 0 or 1 < frame["standby"] < 2**31):
        raise InvalidFrame
