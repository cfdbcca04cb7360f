"""Reads a history that the caller has stored: our messages, their dicts, or OpenAI's chat dicts."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from midstream.errors import MidstreamError
from midstream.messages import Call, CallResult, Image, Message, Part, Text

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,(.*)", re.DOTALL)


def read_history(items: Iterable[Message | Mapping[str, Any]]) -> tuple[Message, ...]:
    """System messages are left out, as the agent has its own. Raises `MidstreamError`."""
    if isinstance(items, str | bytes | Mapping):
        raise MidstreamError("history takes a list of messages. Read JSON text with json.loads.")
    messages: list[Message] = []
    for index, item in enumerate(items):
        try:
            message = item if isinstance(item, Message) else _from_dict(item)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else f"{error!s:.300}"
            raise MidstreamError(f"history[{index}] is not a message: {why}.") from error
        if not (message and message.parts):
            continue
        if messages and _result_ids(message) and _result_ids(messages[-1]):
            message = Message("user", (*messages.pop().parts, *message.parts))
        messages.append(message)
    _require_paired(messages)
    return tuple(messages)


def _from_dict(item: Mapping[str, Any]) -> Message | None:
    if not isinstance(item, Mapping):
        raise TypeError(f"it is a {type(item).__name__}, not a dict")
    if "parts" in item:
        return _adapter().validate_python(item)
    parts = _content(item.get("content") or item.get("refusal") or "")
    match item["role"]:
        case "system" | "developer":
            return None
        case "user":
            return Message("user", parts)
        case "assistant":
            return Message("assistant", (*parts, *map(_call, item.get("tool_calls") or ())))
        case "tool":
            text = Message("user", parts).text
            return Message("user", (CallResult(item["tool_call_id"], text),))
        case other:
            raise ValueError(f"its role is {other!r}")


def _content(content: str | list[Mapping[str, Any]]) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),) if content else ()
    return tuple(map(_part, content))


def _part(part: Mapping[str, Any]) -> Part:
    if part["type"] in ("text", "refusal"):
        return Text(part[part["type"]])
    if part["type"] == "image_url" and (found := _DATA_URL.fullmatch(part["image_url"]["url"])):
        return Image(found[1], found[2])
    raise ValueError(f"it holds a part of type {part['type']!r} that is not text or a data: image")


def _call(call: Mapping[str, Any]) -> Call:
    arguments = json.loads(call["function"]["arguments"] or "{}")
    if not isinstance(arguments, dict):
        raise ValueError("a tool call's arguments are not a JSON object")
    return Call(call["id"], call["function"]["name"], arguments)


def _result_ids(message: Message) -> set[str]:
    return {part.call_id for part in message.parts if isinstance(part, CallResult)}


def _require_paired(messages: list[Message]) -> None:
    """Providers refuse a history in which a call lacks its result, or a result its call."""
    waiting: set[str] = set()
    for message in [*messages, Message("user", ())]:
        if odd := waiting ^ _result_ids(message):
            lacks = "has no result after it" if odd & waiting else "has a result, but is not there"
            raise MidstreamError(
                f"In the history, the tool call {min(odd & waiting or odd)} {lacks}."
            )
        waiting = {part.id for part in message.parts if isinstance(part, Call)}


@cache
def _adapter() -> "TypeAdapter[Message]":
    from pydantic import TypeAdapter

    return TypeAdapter(Message)
